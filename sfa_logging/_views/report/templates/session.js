/** The timeline. Only the rows in view are elements, so its length costs next to nothing. */
const SPARE_ROWS = 10;
const { rows, first, length: sessionLength } = dataOf("timeline-data");
const [tree, canvas, search] = ["tree", "rows", "search"].map(byId);
const isNarrow = matchMedia("(max-width: 900px)");
const ruler = makeRuler(sessionLength, redraw);
const drawn = new Map();
let listed = [];
let current = rows[Number(location.hash.match(/^#row-(\d+)$/)?.[1])] ?? rows[first];

const ancestors = [];
rows.forEach((row, index) => {
  row.index = index;
  row.parent = ancestors[row.level - 1];
  row.hasChildren = rows[index + 1]?.level > row.level;
  ancestors[row.level] = row;
});

const rowHeight = () => parseFloat(getComputedStyle(tree).getPropertyValue("--row"));

function applyFilters() {
  const wanted = search.value.trim().toLowerCase();
  const failuresOnly = isPressed(byId("failures"));
  const inDetails = wanted && details.containing(wanted);
  for (const row of rows) {
    const hasText = !wanted || row.name.toLowerCase().includes(wanted) || inDetails(row);
    row.isKept = row.isMatch = hasText && (row.failed || !failuresOnly);
    for (let above = row.parent; row.isMatch && above && !above.isKept; above = above.parent) {
      above.isKept = true;
    }
    row.isFolded = false;
  }
  const matches = rows.filter((row) => row.isMatch).length;
  const total = `${number(rows.length)} ${rows.length === 1 ? "row" : "rows"}`;
  byId("count").value = wanted || failuresOnly ? `${number(matches)} of ${total}` : total;
  tree.scrollTop = 0;
  relist();
}

function relist() {
  listed = rows.filter((row) => {
    const { parent } = row;
    row.isListed = row.isKept && (!parent || (parent.isListed && !parent.isFolded));
    return row.isListed;
  });
  byId("fold").textContent = rows.some((row) => row.isFolded) ? "Expand all" : "Collapse all";
  redraw();
}

function redraw() {
  drawn.clear();
  canvas.replaceChildren();
  canvas.style.height = `${listed.length * rowHeight()}px`;
  drawRowsInView();
}

function drawRowsInView() {
  const height = rowHeight();
  const from = Math.max(0, Math.floor(tree.scrollTop / height) - SPARE_ROWS);
  const inView = listed.slice(from, from + Math.ceil(tree.clientHeight / height) + 2 * SPARE_ROWS);
  for (const [row, item] of drawn) {
    if (!inView.includes(row)) {
      item.remove();
      drawn.delete(row);
    }
  }
  let previous;
  inView.forEach((row, offset) => {
    if (!drawn.has(row)) {
      drawn.set(row, drawRow(row, (from + offset) * height));
      if (previous) previous.after(drawn.get(row));
      else canvas.prepend(drawn.get(row));
    }
    previous = drawn.get(row);
    previous.setAttribute("aria-selected", row === current);
  });
  tree.setAttribute("aria-activedescendant", drawn.get(current)?.id ?? "");
}

function drawRow(row, top) {
  const isPlain = row.status === "ok" || row.status === "completed";
  const badge = isPlain ? "" : element("span", `badge ${row.status}`, row.status);
  const name = element("span", "name", row.name);
  const bar = element("span", "bar");
  const item = element(
    "div",
    `columns row ${row.kind} ${row.status}`,
    element("span", "label", element("span", "twist"), kindLabel(row), name, badge),
    element("span", "figure", row.time),
    element("span", "figure tokens", row.tokens),
    element("span", "figure cost", row.cost),
    element("span", "track", bar),
  );
  ruler.place(bar, row);
  name.title = row.name;
  item.id = `row-${row.index}`;
  item.classList.toggle("failure", row.failed);
  item.classList.toggle("context", !row.isMatch);
  item.style.top = `${top}px`;
  item.style.setProperty("--level", row.level);
  item.setAttribute("role", "treeitem");
  item.setAttribute("aria-level", row.level + 1);
  if (row.hasChildren) item.setAttribute("aria-expanded", !row.isFolded);
  item.addEventListener("click", ({ target }) => {
    if (row.hasChildren && target.matches(".twist")) fold(row, !row.isFolded);
    else open(row);
  });
  item.addEventListener("dblclick", () => ruler.toggleZoom(row));
  return item;
}

function fold(row, isFolded) {
  row.isFolded = isFolded;
  relist();
}

function select(row) {
  if (!row) return;
  current = row;
  if (!row.isListed) {
    for (let above = row.parent; above; above = above.parent) above.isFolded = false;
    relist();
  }
  const top = listed.indexOf(row) * rowHeight();
  const room = tree.clientHeight - byId("ruler").offsetHeight - rowHeight();
  tree.scrollTop = Math.min(top, Math.max(tree.scrollTop, top - room));
  drawRowsInView();
  if (details.isOpen()) details.show(row);
}

function open(row) {
  if (!details.isOpen()) details.show(row);
  select(row);
  history.replaceState(null, "", `#row-${row.index}`);
}

function move(steps) {
  select(listed[Math.min(Math.max(listed.indexOf(current) + steps, 0), listed.length - 1)]);
}

function openNextFailure() {
  const failures = rows.filter((row) => row.failed && row.isKept);
  if (failures.length) open(failures.find((row) => row.index > current.index) ?? failures[0]);
}

const rowsPerPage = () => Math.floor(tree.clientHeight / rowHeight()) - 2;
const treeKeys = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  PageDown: () => move(rowsPerPage()),
  PageUp: () => move(-rowsPerPage()),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
  ArrowRight: () => (current.isFolded ? fold(current, false) : move(Number(current.hasChildren))),
  ArrowLeft: () =>
    current.hasChildren && !current.isFolded ? fold(current, true) : select(current.parent),
  Enter: () => {
    open(current);
    details.focus();
  },
};
const pageKeys = { n: openNextFailure, z: () => ruler.toggleZoom(current), Escape: details.close };

document.addEventListener("keydown", (event) => {
  const action = pageKeys[event.key] ?? (event.target === tree && treeKeys[event.key]);
  if (event.target === search && (event.key === "Enter" || event.key === "ArrowDown")) {
    event.preventDefault();
    tree.focus();
    select(listed.find((row) => row.isMatch));
  } else if (action && isShortcut(event)) {
    event.preventDefault();
    action();
  }
});
search.addEventListener("input", applyFilters);
onToggle(byId("failures"), applyFilters);
byId("fold").addEventListener("click", () => {
  const isFolding = !rows.some((row) => row.isFolded);
  for (const row of rows) row.isFolded = isFolding && row.hasChildren && row.level > 0;
  relist();
});
document.querySelector("header").addEventListener("click", () => {
  if (isNarrow.matches) details.close(); // There it is the backdrop of the details.
});
tree.addEventListener("scroll", drawRowsInView);

let knownRowHeight = rowHeight();
new ResizeObserver(() => {
  ruler.draw();
  if (knownRowHeight === rowHeight()) drawRowsInView();
  else redraw();
  knownRowHeight = rowHeight();
}).observe(tree);

applyFilters();
if (location.hash || !isNarrow.matches) details.show(current);
select(current);
tree.focus();
