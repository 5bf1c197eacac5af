// The list of a session's rows. Only those in view are elements, so a long one costs little.

const SPARE_ROWS = 10; // that are drawn above and below the view
// Rough widths in pixels, by which the column of names is sized.
const INDENT_WIDTH = 11;
const CHARACTER_WIDTH = 7.5;
const BADGE_WIDTH = 60;
const KIND_WIDTH = 70;
const HINT_WIDTH = 130;

/**
 * Each row gets `index`, `parent`, `hasChildren` and `owner`, which is the row of its run.
 * `listed` has the rows that pass the filter and are not folded away, in the order shown.
 */
class Timeline {
  rows = [];
  listed = [];
  /** The chosen row, or null. */
  current = null;
  #tree = byId("tree");
  #canvas = byId("rows");
  #byKey = new Map();
  #foldedKeys = new Set();
  #matching = new Set();
  #kept = new Set(); // the matching rows, and those that enclose them
  #sortKey = ""; // the name of the figure that the rows are sorted by; "" for the tree
  #ruler;
  #onOpen;

  /** `onOpen` is called with a row that the user has clicked. */
  constructor(ruler, onOpen) {
    this.#ruler = ruler;
    this.#onOpen = onOpen;
    this.#tree.addEventListener("scroll", () => this.draw());
    byId("fold").addEventListener("click", () => this.#toggleAllFolds());
  }

  rowWithKey(key) {
    return this.#byKey.get(key);
  }

  matches(row) {
    return this.#matching.has(row);
  }

  /** Take a page's rows. The chosen row stays chosen, if it is still there. */
  setRows(rows) {
    this.rows = rows;
    this.#byKey = new Map(rows.map((row) => [row.key, row]));
    this.current = this.rowWithKey(this.current?.key) ?? null;
    const ancestors = [];
    let widestName = 0;
    for (const [index, row] of rows.entries()) {
      row.index = index;
      row.parent = ancestors[row.level - 1];
      if (row.kind === "run") row.owner = row;
      else row.owner = row.parent.owner;
      row.hasChildren = rows[index + 1]?.level > row.level;
      ancestors[row.level] = row;
      if (row.kind !== "step") widestName = Math.max(widestName, labelWidth(row));
    }
    this.#tree.style.setProperty("--widest", `${widestName}px`);
  }

  /** List only the `matching` rows: in the tree with those around them, or sorted by a figure. */
  setFilter(matching, sortKey) {
    this.#matching = new Set(matching);
    this.#sortKey = sortKey;
    this.#kept = new Set();
    for (const row of matching) this.#keep(row);
    this.#relist();
  }

  /** Like `setFilter`, but the row at the top stays where it is, whatever is added above it. */
  updateFilter(matching) {
    const scrolled = this.#tree.scrollTop;
    const oldPlace = Math.floor(scrolled / this.#rowHeight);
    const topKey = this.listed[oldPlace]?.key;
    this.setFilter(matching, this.#sortKey);
    const newPlace = this.listed.findIndex((row) => row.key === topKey);
    if (scrolled && newPlace >= 0 && newPlace !== oldPlace) {
      this.#tree.scrollTop = scrolled + (newPlace - oldPlace) * this.#rowHeight;
    }
  }

  /** Return the matching rows in the order in which they are listed, also if folded away. */
  matchingRows() {
    if (this.#sortKey) return this.listed.filter((row) => this.matches(row));
    return [...this.#matching];
  }

  unfoldAndScrollToTop() {
    this.#foldedKeys.clear();
    this.#tree.scrollTop = 0;
  }

  /** Choose a row, and bring it into view even if it is folded away or does not match. */
  choose(row) {
    this.current = row;
    if (row && !this.listed.includes(row)) {
      this.#keep(row);
      for (let above = row.parent; above; above = above.parent) this.#foldedKeys.delete(above.key);
      this.#relist();
    }
    if (row) this.#scrollTo(row);
    this.draw();
  }

  /** Return the listed row some steps from the chosen one, or else the first or the last. */
  rowAfterSteps(steps) {
    return this.listed[clamp(this.listed.indexOf(this.current) + steps, 0, this.listed.length - 1)];
  }

  get rowsPerPage() {
    return Math.floor(this.#tree.clientHeight / this.#rowHeight) - 2;
  }

  /** Return the next failed row after the chosen one, going round at the end. */
  nextFailure() {
    const failed = this.rows.filter((row) => row.failed && this.#kept.has(row));
    return failed.find((row) => row.index > this.current?.index) ?? failed[0];
  }

  canFold(row) {
    return row.hasChildren && !this.#sortKey;
  }

  isFolded(row) {
    return this.#foldedKeys.has(row.key);
  }

  toggleFold(row) {
    if (this.isFolded(row)) this.#foldedKeys.delete(row.key);
    else this.#foldedKeys.add(row.key);
    this.#relist();
  }

  /** Draw the rows that are in view. */
  draw() {
    const height = this.#rowHeight;
    const first = Math.max(0, Math.floor(this.#tree.scrollTop / height) - SPARE_ROWS);
    const count = Math.ceil(this.#tree.clientHeight / height) + 2 * SPARE_ROWS;
    const inView = this.listed.slice(first, first + count);
    const items = inView.map((row, offset) => this.#drawRow(row, (first + offset) * height));
    this.#canvas.style.height = `${this.listed.length * height}px`;
    fill(this.#canvas, items);
    let activeId = "";
    if (inView.includes(this.current)) activeId = `row-${this.current.key}`;
    this.#tree.setAttribute("aria-activedescendant", activeId);
  }

  get #rowHeight() {
    return parseFloat(getComputedStyle(this.#tree).getPropertyValue("--row"));
  }

  /** Have a row listed. In the tree, that takes the rows that enclose it. */
  #keep(row) {
    for (let above = row; above && !this.#kept.has(above); above = above.parent) {
      this.#kept.add(above);
      if (this.#sortKey) break;
    }
  }

  #relist() {
    const kept = this.rows.filter((row) => this.#kept.has(row));
    const sortKey = this.#sortKey;
    if (sortKey) this.listed = kept.sort((a, b) => (b[sortKey] ?? 0) - (a[sortKey] ?? 0));
    else this.listed = this.#withoutFolded(kept);
    byId("fold").textContent = this.#foldedKeys.size ? "Expand all" : "Collapse all";
    const hasFolds = this.#foldedKeys.size > 0 || this.#foldableRows().length > 0;
    byId("fold").hidden = Boolean(sortKey) || !hasFolds;
    this.draw();
  }

  #withoutFolded(rows) {
    const shown = new Set();
    for (const row of rows) {
      if (!row.parent || (shown.has(row.parent) && !this.isFolded(row.parent))) shown.add(row);
    }
    return [...shown];
  }

  /** "Collapse all" leaves the top runs unfolded. */
  #foldableRows() {
    return this.rows.filter((row) => row.hasChildren && row.level > 0);
  }

  #toggleAllFolds() {
    if (this.#foldedKeys.size) this.#foldedKeys.clear();
    else this.#foldedKeys = new Set(this.#foldableRows().map((row) => row.key));
    this.#relist();
  }

  /** Bring a row into view: at the edge if it is near, and in the middle if it is far away. */
  #scrollTo(row) {
    const top = this.listed.indexOf(row) * this.#rowHeight;
    const room = this.#tree.clientHeight - byId("ruler").offsetHeight - this.#rowHeight;
    const nearest = clamp(this.#tree.scrollTop, top - room, top);
    const isFar = Math.abs(nearest - this.#tree.scrollTop) > 2 * this.#rowHeight;
    this.#tree.scrollTop = isFar ? top - room / 2 : nearest;
  }

  #drawRow(row, top) {
    const bar = element("span", "bar");
    this.#ruler.place(bar, row);
    const item = element(
      "div",
      `columns row ${row.kind} ${row.status}`,
      this.#drawLabel(row),
      element("span", "figure", row.time),
      element("span", "figure tokens", row.tokens),
      element("span", "figure cost", row.cost),
      element("span", "track", bar),
    );
    const level = this.#sortKey ? 0 : row.level;
    item.id = `row-${row.key}`;
    item.classList.toggle("failure", row.failed);
    item.classList.toggle("context", !this.matches(row));
    item.style.top = `${top}px`;
    item.style.setProperty("--level", level);
    item.setAttribute("role", "treeitem");
    item.setAttribute("aria-level", level + 1);
    item.setAttribute("aria-selected", row === this.current);
    if (this.canFold(row)) item.setAttribute("aria-expanded", !this.isFolded(row));
    item.onclick = (event) => {
      if (this.canFold(row) && event.target.matches(".twist")) this.toggleFold(row);
      else this.#onOpen(row);
    };
    item.ondblclick = () => this.#ruler.toggleZoom(row);
    return item;
  }

  #drawLabel(row) {
    const name = element("span", "name", row.name);
    name.title = row.name;
    const label = element("span", "label", element("span", "twist"), kindLabel(row), name);
    // A sorted list has lost the tree, which shows whose row it is.
    if (this.#sortKey && row.owner !== row) label.append(element("span", "owner", row.owner.name));
    if (row.conversation) label.append(element("span", "tag", `[${row.conversation}]`));
    if (row.files) label.append(element("span", "tag files", counted(row.files, "file")));
    if (row.status !== "ok" && row.status !== "completed") label.append(statusBadge(row.status));
    if (row.hint) label.append(drawHint(row.hint));
    return label;
  }
}

/** A few words of a tool's arguments, in whatever room its row has left. */
function drawHint(text) {
  const hint = element("span", "hint", text);
  hint.title = text;
  return hint;
}

function labelWidth(row) {
  let width = KIND_WIDTH + INDENT_WIDTH * row.level + CHARACTER_WIDTH * row.name.length;
  if (row.hint) width += HINT_WIDTH;
  if (row.failed) width += BADGE_WIDTH;
  if (row.files || row.conversation) width += BADGE_WIDTH;
  return width;
}
