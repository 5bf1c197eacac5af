// Reading the table of shared values that `pool.py` makes and describes.

class PoolReader {
  #entries;
  #built = new Map(); // Each object and list is built once, however many requests have it.

  constructor(entries) {
    this.#entries = entries;
  }

  valueAt(index) {
    const entry = this.#entries[index];
    if (typeof entry === "string") return entry;
    const [tag, ...operands] = entry;
    // Joined lists are not kept, or a long conversation would be in memory once for each call.
    if (tag === "+") return operands.flatMap((list) => this.valueAt(list));
    if (!this.#built.has(index)) this.#built.set(index, this.#build(tag, operands));
    return this.#built.get(index);
  }

  #build(tag, operands) {
    if (tag === "=") return JSON.parse(operands[0]);
    const values = operands.map((operand) => this.valueAt(operand));
    if (tag === "[") return values;
    return Object.fromEntries(inPairs(values));
  }

  /**
   * Return a value as indented JSON. It is written from the entries, since a JavaScript object
   * would put keys such as "2" first, and a JavaScript number would lose digits.
   */
  jsonAt(index, indent = "") {
    const entry = this.#entries[index];
    if (typeof entry === "string") return JSON.stringify(entry);
    const [tag, ...operands] = entry;
    if (tag === "=") return operands[0];
    const inner = `${indent}  `;
    if (tag === "{") {
      const members = inPairs(operands).map(
        ([key, member]) => `${this.jsonAt(key)}: ${this.jsonAt(member, inner)}`,
      );
      return bracketed("{", members, "}", indent);
    }
    let items = operands;
    if (tag === "+") items = operands.flatMap((list) => this.#entries[list].slice(1));
    const texts = items.map((item) => this.jsonAt(item, inner));
    return bracketed("[", texts, "]", indent);
  }
}

/** Turn [a, b, c, d] into [[a, b], [c, d]]. */
function inPairs(items) {
  const pairs = [];
  for (let index = 0; index < items.length; index += 2) pairs.push(items.slice(index, index + 2));
  return pairs;
}

/** Put each text on a line of its own between two brackets. */
function bracketed(opening, texts, closing, indent) {
  if (!texts.length) return opening + closing;
  const lines = texts.map((text) => `${indent}  ${text}`).join(",\n");
  return `${opening}\n${lines}\n${indent}${closing}`;
}
