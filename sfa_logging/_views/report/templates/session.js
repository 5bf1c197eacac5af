/** The timeline. Only the rows in view are elements, so its length costs next to nothing. */
const SPARE_ROWS = 10;
const [tree, canvas, search, failures, order] = ["tree", "rows", "search", "failures", "order"].map(byId);
const isFramed = window !== top;
const isNarrow = matchMedia("(max-width: 900px)");
const isCovered = () => isNarrow.matches && !isFramed; // by the details, when they are open
const ruler = new Ruler(() => (drawRowsInView(), writeAddress()));
const folded = new Set();
let rows, byKey, current, pattern;
let listed = [];

const rowHeight = () => parseFloat(getComputedStyle(tree).getPropertyValue("--row"));
const indentOf = (row) => (order.value ? 0 : row.level);

function takeRows() {
  ({ rows } = page);
  byKey = new Map(rows.map((row) => [row.key, row]));
  const ancestors = [];
  let widest = 0;
  rows.forEach((row, index) => {
    row.index = index;
    row.parent = ancestors[row.level - 1];
    row.hasChildren = rows[index + 1]?.level > row.level;
    ancestors[row.level] = row;
    if (row.kind !== "step") widest = Math.max(widest, 11 * row.level + 7.5 * row.name.length + 60 * row.failed);
  });
  tree.style.setProperty("--widest", `${widest + 70}px`);
  current = byKey.get(current?.key) ?? byKey.get(page.first) ?? rows[0];
  ruler.setSessionLength(page.length);
}

/** Mark the rows that match and those around them. Tell whether the search is still the same. */
async function filter() {
  const sought = pattern;
  if (sought) await contents.load(rows);
  if (sought !== pattern) return false;
  const find = pattern && contents.finder(pattern);
  const isRanked = (row) => row[order.value] > 0 && (["llm", "tool"].includes(row.kind) || !row.hasChildren);
  for (const row of rows) {
    row.hit = find?.(row);
    const hasText = !pattern || row.hit || row.name.search(pattern) >= 0;
    row.isKept = row.isMatch = hasText && (row.failed || !isPressed(failures)) && (!order.value || isRanked(row));
    for (let above = row.parent; row.isMatch && above && !above.isKept; above = above.parent) {
      above.isKept = true;
    }
  }
  const matches = rows.filter((row) => row.isMatch).length;
  const total = `${formatNumber(rows.length)} ${rows.length === 1 ? "row" : "rows"}`;
  byId("count").value = pattern || isPressed(failures) || order.value ? `${formatNumber(matches)} of ${total}` : total;
  return true;
}

/** Apply the controls, and go to `wanted` or else to the first match. */
async function applyFilters(wanted) {
  const text = search.value.trim();
  pattern = text ? new RegExp(text.replace(/[$()*+./?[\\\]^{|}]/g, "\\$&"), "giu") : undefined;
  if (pattern) byId("count").value = "Searching…";
  if (!(await filter())) return;
  folded.clear();
  tree.scrollTop = 0;
  relist();
  const staysChosen = !pattern && !order.value && current.isMatch;
  const row = byKey.get(wanted) ?? (staysChosen ? current : listed.find((each) => each.isMatch));
  if (row && pattern && !wanted && !isCovered()) open(row);
  else select(row ?? current);
}

function relist() {
  const isListed = ({ isKept, parent }) => isKept && (!parent || (parent.isListed && !folded.has(parent.key)));
  listed = rows.filter((row) => (row.isListed = order.value ? row.isMatch : isListed(row)));
  if (order.value) listed.sort((a, b) => b[order.value] - a[order.value]);
  byId("fold").textContent = folded.size ? "Expand all" : "Collapse all";
  byId("fold").hidden = Boolean(order.value);
  drawRowsInView();
}

function drawRowsInView() {
  const height = rowHeight();
  canvas.style.height = `${listed.length * height}px`;
  const from = Math.max(0, Math.floor(tree.scrollTop / height) - SPARE_ROWS);
  const inView = listed.slice(from, from + Math.ceil(tree.clientHeight / height) + 2 * SPARE_ROWS);
  fill(canvas, inView.map((row, offset) => drawRow(row, (from + offset) * height)));
  tree.setAttribute("aria-activedescendant", inView.includes(current) ? `row-${current.key}` : "");
}

function drawRow(row, top) {
  const isPlain = row.status === "ok" || row.status === "completed";
  const badge = !isPlain && element("span", `badge ${row.status}`, row.status);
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
  const canFold = row.hasChildren && !order.value;
  ruler.place(bar, row);
  name.title = row.name;
  item.id = `row-${row.key}`;
  item.classList.toggle("failure", row.failed);
  item.classList.toggle("context", !row.isMatch);
  item.style.top = `${top}px`;
  item.style.setProperty("--level", indentOf(row));
  item.setAttribute("role", "treeitem");
  item.setAttribute("aria-level", indentOf(row) + 1);
  item.setAttribute("aria-selected", row === current);
  if (canFold) item.setAttribute("aria-expanded", !folded.has(row.key));
  item.onclick = ({ target }) => (canFold && target.matches(".twist") ? toggleFold(row) : open(row));
  item.ondblclick = () => ruler.toggleZoom(row);
  return item;
}

function toggleFold(row) {
  if (!folded.delete(row.key)) folded.add(row.key);
  relist();
}

function select(row) {
  if (!row) return;
  current = row;
  if (!row.isListed) {
    for (let above = row.parent; above; above = above.parent) folded.delete(above.key);
    relist();
  }
  if (details.isOpen()) details.show(row, pattern);
  const top = listed.indexOf(row) * rowHeight();
  const room = tree.clientHeight - byId("ruler").offsetHeight - rowHeight();
  tree.scrollTop = Math.min(top, Math.max(tree.scrollTop, top - room));
  drawRowsInView();
  writeAddress();
}

function open(row) {
  details.panel.hidden = false;
  select(row);
}

function closeDetails() {
  details.panel.hidden = true;
  tree.focus();
  writeAddress();
}

function writeAddress() {
  const filters = { q: search.value, failures: isPressed(failures), order: order.value };
  address.write({ row: current.key, ...filters, zoom: ruler.zoomText(), closed: !details.isOpen() });
}

/** `run` stands for that run's row or, if it failed, for the cause. */
function readAddress(view) {
  const run = byKey.get(view.run ?? query.get("run"));
  const wanted = view.row ?? run?.cause ?? run?.key;
  search.value = view.q ?? "";
  order.value = view.order ?? "";
  setPressed(failures, Boolean(view.failures));
  ruler.restoreZoom(view.zoom);
  details.panel.hidden = Boolean(view.closed) || (isCovered() && !view.row && !view.run);
  applyFilters(wanted ?? (view.q || view.order ? undefined : page.first));
}

/** The row at the top stays where it is, whatever is added above it. */
async function takeNewer() {
  takeRows();
  while (!(await filter()));
  const place = Math.floor(tree.scrollTop / rowHeight());
  const [anchor, scrolled] = [listed[place], tree.scrollTop];
  relist();
  const moved = listed.findIndex((row) => row.key === anchor?.key) - place;
  if (scrolled && moved && moved + place >= 0) tree.scrollTop = scrolled + moved * rowHeight();
  if (details.isOpen()) await details.show(current, pattern);
}

function move(steps) {
  select(listed[Math.min(Math.max(listed.indexOf(current) + steps, 0), listed.length - 1)]);
}

function openNextFailure() {
  const failed = rows.filter((row) => row.failed && row.isKept);
  if (failed.length) open(failed.find((row) => row.index > current.index) ?? failed[0]);
}

const rowsPerPage = () => Math.floor(tree.clientHeight / rowHeight()) - 2;
const treeKeys = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  PageDown: () => move(rowsPerPage()),
  PageUp: () => move(-rowsPerPage()),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
  ArrowRight: () => (folded.has(current.key) ? toggleFold(current) : move(Number(current.hasChildren))),
  ArrowLeft: () => {
    if (order.value) return;
    if (current.hasChildren && !folded.has(current.key)) toggleFold(current);
    else select(current.parent);
  },
  Enter: () => {
    open(current);
    details.panel.focus();
  },
};
const pageKeys = { n: openNextFailure, z: () => ruler.toggleZoom(current), Escape: closeDetails };

document.addEventListener("keydown", (event) => {
  const action = pageKeys[event.key] ?? (event.target === tree && treeKeys[event.key]);
  if (event.target === search && (event.key === "Enter" || event.key === "ArrowDown")) {
    event.preventDefault();
    tree.focus();
    if (current.isMatch) open(current);
  } else if (action && isShortcut(event)) {
    event.preventDefault();
    action();
  }
});
search.addEventListener("input", () => applyFilters());
order.addEventListener("change", () => applyFilters());
failures.addEventListener("click", () => {
  setPressed(failures, !isPressed(failures));
  applyFilters();
});
for (const heading of document.querySelectorAll("[data-order]")) {
  heading.addEventListener("click", () => {
    order.value = order.value === heading.dataset.order ? "" : heading.dataset.order;
    applyFilters();
  });
}
byId("fold").addEventListener("click", () => {
  if (folded.size) folded.clear();
  else for (const row of rows) if (row.hasChildren && row.level > 0) folded.add(row.key);
  relist();
});
details.panel.addEventListener("close", closeDetails);
document.querySelector("header").addEventListener("click", () => isCovered() && closeDetails());
tree.addEventListener("scroll", drawRowsInView);
new ResizeObserver(() => (ruler.draw(), drawRowsInView())).observe(tree);

document.body.classList.toggle("framed", isFramed);
takeRows();
address.watch(readAddress);
if (!isFramed) tree.focus();
keepUp(takeNewer);
