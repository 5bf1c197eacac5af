// The pane beside the timeline, which shows one row's facts and texts.

const LAST_BLOCKS_SHOWN = 3; // of a long request, until the rest is asked for
const CHARACTERS_AT_FIRST = 20_000;
const KIND_NAMES = { run: "agent", exchange: "http" };
const DIFF_LINE_STYLES = { "+": "added", "-": "removed", "@": "hunk" };

function kindLabel(row) {
  const number = row.turn && ` ${row.turn}`;
  return element("span", `kind ${row.kind}`, KIND_NAMES[row.kind] ?? row.kind, number);
}

/** Return a diff's lines as coloured elements. `partsOf` gets each line, and its offset. */
function diffLines(text, partsOf = (line) => [line]) {
  const lines = [];
  let offset = 0;
  for (const line of text.split(/(?<=\n)/)) {
    lines.push(element("span", DIFF_LINE_STYLES[line[0]], ...partsOf(line, offset)));
    offset += line.length;
  }
  return lines;
}

class DetailsPane {
  element = byId("details");
  #actions;
  #row = null;
  #search = null;
  #hit = null;
  #expanded = new Set(); // the names of what the user has unfolded in this row
  #isNewRow = false;
  #isNewHit = false;

  /** `actions` has the functions `close`, and `stepHit`, which takes 1 or -1. */
  constructor(actions) {
    this.#actions = actions;
  }

  get isOpen() {
    return !this.element.hidden;
  }

  hide() {
    this.element.hidden = true;
  }

  /** Show a row with a search's matches, at one `hit`. If it is shown already, update it. */
  async show(row, search, hit) {
    if (!this.isOpen || row.key !== this.#row?.key || search !== this.#search)
      this.#isNewRow = true;
    if (hit?.place !== this.#hit?.place || hit?.offset !== this.#hit?.offset) this.#isNewHit = true;
    this.#row = row;
    this.#search = search;
    this.#hit = hit;
    this.element.hidden = false;
    // While the row is fetched, the texts of the one before must not be taken for its own.
    if (this.#isNewRow && !contents.has(row)) this.element.replaceChildren(this.#drawTitle());
    await contents.load([row]);
    if (this.#row !== row) return; // The user has gone on meanwhile.
    if (this.#isNewRow) {
      this.#expanded.clear();
      this.element.replaceChildren();
    }
    this.#draw();
    if (this.#isNewRow) this.#scrollToStart();
    if (this.#isNewRow || this.#isNewHit) this.#scrollToHit();
    this.#isNewRow = false;
    this.#isNewHit = false;
  }

  #scrollToStart() {
    this.element.scrollTop = 0;
    for (const traceback of this.element.querySelectorAll(".traceback pre")) {
      traceback.scrollTop = traceback.scrollHeight; // Its last line says most.
    }
  }

  #scrollToHit() {
    const hit = this.element.querySelector("mark.current") ?? this.element.querySelector(".hit");
    hit?.scrollIntoView({ block: "center" });
  }

  #draw() {
    const { facts, sections, raw } = contents.of(this.#row);
    fill(this.element, [
      this.#drawTitle(),
      this.#drawLoadingProblem(),
      factList(facts, (value, index) => this.#marked(value, `fact ${index}`)),
      ...raw.map((each) => this.#drawRawJson(each)),
      ...sections.map((section) => this.#drawSection(section)),
    ]);
  }

  #drawTitle() {
    const row = this.#row;
    const buttons = element("span", "buttons");
    if (this.#search?.hits.length > 1) {
      // On a phone the pane covers the toolbar, which has the same two buttons.
      buttons.append(this.#stepButton(-1, "‹", "Previous"), this.#stepButton(1, "›", "Next"));
    }
    buttons.append(button("", this.#actions.close, "Close"));
    const name = element("h2", "", ...this.#marked(row.name, "name"));
    return element("div", "title", kindLabel(row), name, statusBadge(row.status), buttons);
  }

  #stepButton(step, symbol, direction) {
    const made = button("step-hit", () => this.#actions.stepHit(step), symbol);
    made.setAttribute("aria-label", `${direction} match`);
    return made;
  }

  #drawLoadingProblem() {
    if (contents.has(this.#row)) return null;
    const reason = contents.error?.message ?? "The row is no longer there.";
    return element("p", "notice", `The details cannot be loaded: ${reason}`);
  }

  #drawSection({ title, blocks }) {
    const section = element("section", "", element("h3", "", title));
    section.id = `section-${title}`;
    let earlierCount = 0;
    if (title === "Request" && blocks.length > LAST_BLOCKS_SHOWN + 2) {
      earlierCount = blocks.length - LAST_BLOCKS_SHOWN;
      const label = `Earlier in the conversation (${formatNumber(earlierCount)})`;
      section.append(this.#expander(title, label));
    }
    const placesOfHits = new Set(this.#search?.hitsIn(this.#row).map((hit) => hit.place));
    let lastDrawn = null;
    for (const [index, block] of blocks.entries()) {
      const place = `${title} ${index}`;
      if (index < earlierCount && !this.#expanded.has(title) && !placesOfHits.has(place)) continue;
      if (lastDrawn !== null && index > lastDrawn + 1) {
        section.append(
          element("p", "gap", `${formatNumber(index - lastDrawn - 1)} more in between`),
        );
      }
      section.append(this.#drawBlock(block, place));
      lastDrawn = index;
    }
    return section;
  }

  #drawBlock(block, place) {
    if (block.style === "remark") return remark(block.text);
    const box = element("div", `block ${block.style}`);
    box.classList.toggle("hit", this.#hit?.place === place);
    if (block.text) box.append(copyButton("Copy this text", () => block.original ?? block.text));
    if (block.label) box.append(element("b", "", ...this.#drawLabel(block, place)));
    if (block.text) box.append(...this.#drawText(block.text, place, block.style));
    // A file that has run out of room has a shortened text in the place of an image.
    if (block.image?.startsWith("data:") && !block.image.includes("\n")) {
      const image = element("img");
      image.src = block.image;
      image.alt = block.text;
      box.append(image);
    }
    return box;
  }

  #drawLabel(block, place) {
    if (block.style === "diff") return this.#marked(block.label, `${place} label`);
    return [block.label];
  }

  /** Of a long text, draw at first only its start, or the part around a match. */
  #drawText(text, place, style) {
    const isLong = text.length > CHARACTERS_AT_FIRST;
    let start = 0;
    let end = text.length;
    if (isLong && !this.#expanded.has(place)) {
      start = Math.max(0, this.#offsetToShow(text, place) - CHARACTERS_AT_FIRST / 2);
      end = start + CHARACTERS_AT_FIRST;
    }
    const shown = text.slice(start, end);
    const partsOf = (part, offset) => this.#marked(part, place, start + offset);
    let parts;
    if (style === "diff") parts = diffLines(shown, partsOf);
    else parts = partsOf(shown, 0);
    const pre = element("pre", "", start > 0 && "…");
    for (const part of parts) pre.append(part); // There can be too many to spread.
    if (end < text.length) pre.append("…");
    if (!isLong) return [pre];
    return [pre, this.#expander(place, `All ${formatNumber(text.length)} characters`)];
  }

  #offsetToShow(text, place) {
    if (this.#hit?.place === place) return this.#hit.offset;
    if (this.#search) return text.search(this.#search.pattern);
    return 0;
  }

  #drawRawJson({ title, json }) {
    const name = `${title} as JSON`;
    const copy = copyButton(`Copy the ${title.toLowerCase()} as JSON`, json);
    const box = element("div", "raw", copy, this.#expander(name, name));
    if (this.#expanded.has(name)) {
      const text = json().replace(/[\p{Bidi_Control}\x7f-\x9f]/gu, jsonEscapes);
      box.append(...this.#drawText(text, `all of the ${name}`));
    }
    return box;
  }

  /** Split a text into plain parts and marked matches. It begins at `start` of its place's text. */
  #marked(text, place, start = 0) {
    if (!this.#search) return [text];
    const parts = [];
    let end = 0;
    for (const match of text.matchAll(this.#search.pattern)) {
      if (parts.length === 2 * MOST_MATCHES_IN_A_TEXT) break;
      const mark = element("mark", "", match[0]);
      const isHit = this.#hit?.place === place && this.#hit.offset === start + match.index;
      mark.classList.toggle("current", isHit);
      parts.push(text.slice(end, match.index), mark);
      end = match.index + match[0].length;
    }
    parts.push(text.slice(end));
    return parts.filter(Boolean);
  }

  /** Return a button that folds and unfolds what has a name. */
  #expander(name, label) {
    const toggle = () => {
      if (this.#expanded.has(name)) this.#expanded.delete(name);
      else this.#expanded.add(name);
      this.#draw();
    };
    const made = button("link more", toggle, label);
    made.setAttribute("aria-expanded", this.#expanded.has(name));
    return made;
  }
}

/** Let the user set the pane's width, by dragging its edge or with the arrow keys. */
function makeResizable(pane, handle) {
  const NARROWEST = 300; // pixels, of the pane and of what is beside it
  const KEY_STEP = 60;

  function setWidth(width) {
    const room = pane.parentElement.clientWidth;
    const share = clamp(width, NARROWEST, room - NARROWEST) / room;
    pane.style.setProperty("--width", percent(share));
    handle.setAttribute("aria-valuenow", Math.round(100 * share));
    remember("pane width", percent(share));
  }

  if (remembered("pane width")) pane.style.setProperty("--width", remembered("pane width"));
  handle.addEventListener("pointerdown", (event) => {
    event.preventDefault(); // Dragging would select text.
    handle.setPointerCapture(event.pointerId);
  });
  handle.addEventListener("pointermove", (event) => {
    if (!handle.hasPointerCapture(event.pointerId)) return;
    setWidth(pane.getBoundingClientRect().right - event.clientX - handle.offsetWidth / 2);
  });
  handle.addEventListener("keydown", (event) => {
    if (event.key === "ArrowLeft") setWidth(pane.offsetWidth + KEY_STEP);
    if (event.key === "ArrowRight") setWidth(pane.offsetWidth - KEY_STEP);
  });
}
