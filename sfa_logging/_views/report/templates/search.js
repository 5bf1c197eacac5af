// Searching a session's rows for a text, in any case, as a person reads them.

const MOST_MATCHES_IN_A_TEXT = 500;
const REPEATING_SECTIONS = ["Request", "Parameters"];
// A terminal's colour code, as a page spells it out.
const COLOUR_CODES = String.raw`(?:\\x1b\[[\d;]*m)*`;

/** Return a pattern for one character, as itself or as JSON may have escaped it. */
function characterPattern(character) {
  if (character === "\\") return String.raw`\\{1,2}`;
  if (character === '"') return String.raw`\\?"`;
  if (character <= "\x7f") return character.replace(/[$()*+./?[\]^{|}]/, "\\$&");
  const spellings = [character];
  for (const variant of new Set([character.toLowerCase(), character.toUpperCase()])) {
    spellings.push(jsonEscapes(variant).replaceAll("\\", "\\\\"));
  }
  return `(?:${spellings.join("|")})`;
}

/** Write each UTF-16 unit of a text as JSON's `\u` and four digits. */
function jsonEscapes(text) {
  const codes = text.split("").map((unit) => unit.charCodeAt(0));
  return codes.map((code) => `\\u${code.toString(16).padStart(4, "0")}`).join("");
}

/**
 * One search. Each of its `hits` has a `row`, the `place` in the row's details (its name, a fact
 * or a block) and the `offset` of the match there. What a request only repeats is no new hit.
 */
class RowSearch {
  hits = [];
  /** True if some text had more matches than are counted. */
  isCut = false;
  #hitsByRow = new Map();
  #offsetsByBlock = new Map();

  constructor(text) {
    this.pattern = new RegExp([...text].map(characterPattern).join(COLOUR_CODES), "giu");
  }

  /** Search the rows, which must be in the timeline's order and have their contents loaded. */
  run(rows) {
    const seenTexts = new Set();
    this.#hitsByRow = new Map(rows.map((row) => [row.key, this.#findIn(row, seenTexts)]));
  }

  hitsIn(row) {
    return this.#hitsByRow.get(row.key) ?? [];
  }

  /** Make `hits` those of some rows, in their order. */
  listHitsOf(rows) {
    this.hits = rows.flatMap((row) => this.hitsIn(row));
  }

  #findIn(row, seenTexts) {
    const hits = [];
    function add(place, offsets) {
      for (const offset of offsets) hits.push({ row, place, offset });
    }
    const { facts, sections } = contents.of(row);
    add("name", this.#offsetsIn(row.name));
    for (const [index, [, value]] of facts.entries()) add(`fact ${index}`, this.#offsetsIn(value));
    for (const { title, blocks } of sections) {
      for (const [index, block] of blocks.entries()) {
        const { inLabel, inText } = this.#offsetsInBlock(block);
        if (!inLabel.length && !inText.length) continue;
        if (REPEATING_SECTIONS.includes(title) && seenTexts.has(block.text)) continue;
        seenTexts.add(block.text);
        add(`${title} ${index} label`, inLabel);
        add(`${title} ${index}`, inText);
      }
    }
    return hits;
  }

  #offsetsInBlock(block) {
    if (!this.#offsetsByBlock.has(block)) {
      const inText = this.#offsetsIn(block.text);
      // The text as it was logged, such as JSON with its quotes, has no place that can be marked.
      if (!inText.length && block.original?.search(this.pattern) >= 0) inText.push(-1);
      // A diff's label has the file's path. Other labels are words of ours.
      let inLabel = [];
      if (block.style === "diff") inLabel = this.#offsetsIn(block.label);
      this.#offsetsByBlock.set(block, { inLabel, inText });
    }
    return this.#offsetsByBlock.get(block);
  }

  #offsetsIn(text) {
    const offsets = [];
    for (const match of text.matchAll(this.pattern)) {
      if (offsets.length === MOST_MATCHES_IN_A_TEXT) {
        this.isCut = true;
        break;
      }
      offsets.push(match.index);
    }
    return offsets;
  }
}
