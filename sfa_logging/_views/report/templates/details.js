/** Return a function that gives the value at an index of a pool, as `pool.py` describes it. */
function unpacker(pool) {
  const known = new Map();
  const builders = {
    "=": ([json]) => JSON.rawJSON?.(json) ?? JSON.parse(json), // A number keeps all its digits.
    "[": (items) => items.map(unpack),
    "+": (lists) => lists.flatMap(unpack),
    "{": (pairs) => Object.fromEntries(pairs.flatMap((key, at) => (at % 2 ? [] : [[unpack(key), unpack(pairs[at + 1])]]))),
  };
  function unpack(index) {
    if (typeof pool[index] === "string") return pool[index];
    const [tag, ...operands] = pool[index];
    if (tag === "+") return builders[tag](operands);
    if (!known.has(index)) known.set(index, builders[tag](operands));
    return known.get(index);
  }
  return unpack;
}

/** The rows' details. A file holds them; the viewer asks for those that are needed. */
const contents = (() => {
  const MOST_BY_NAME = 100;
  const REPEATED = ["Request", "Parameters"];
  const known = new Map();
  const stateOf = (row) => `${row.status} ${row.kind === "llm" || row.length}`;
  let loading = Promise.resolve();

  /** One at a time, or each letter of a search would ask for everything again. */
  const load = (wanted) => (loading = loading.then(() => loadMissing(wanted)));

  async function loadMissing(wanted) {
    const missing = wanted.filter((row) => known.get(row.key)?.state !== stateOf(row));
    if (!missing.length) return;
    const names = missing.length > MOST_BY_NAME ? [] : missing.map((row) => ["row", row.key]);
    const found = isLive ? await ask("details", names).catch(showOffline) : embeddedData("details-data");
    const unpack = found && unpacker(found.pool);
    for (const row of isLive ? missing : page.rows) {
      if (found?.rows[row.key]) known.set(row.key, { ...found.rows[row.key], unpack, state: stateOf(row) });
    }
  }

  function of(row) {
    const { facts = [], sections = [], raw = [], unpack } = known.get(row.key) ?? {};
    return {
      facts,
      sections: sections.map(([title, index]) => [title, unpack(index)]),
      raw: raw.map(([title, index]) => [title, () => JSON.stringify(unpack(index), null, 2)]),
    };
  }

  /**
   * Return a function that takes rows in order and gives the block or the fact that has a match.
   * What a request only repeats does not count again.
   */
  function finder(pattern) {
    const [tested, told] = [new Map(), new Set()];
    const holds = (block) => {
      if (!tested.has(block)) tested.set(block, block.text.search(pattern) >= 0);
      return tested.get(block);
    };
    return (row) => {
      const { facts, sections } = of(row);
      let first;
      for (const [title, blocks] of sections) {
        for (const block of blocks.filter(holds)) {
          if (!(REPEATED.includes(title) && told.has(block.text))) first ??= block;
          told.add(block.text);
        }
      }
      return first ?? facts.find(([, value]) => value.search(pattern) >= 0);
    };
  }

  return { load, of, finder };
})();

/** The panel beside the timeline. */
const details = (() => {
  const [MESSAGES_IN_VIEW, CHARACTERS_AT_FIRST, MOST_MARKS] = [3, 20_000, 500];
  const panel = byId("details");
  const expanded = new Set();
  let row, pattern;

  function marked(text) {
    const parts = [];
    let end = 0;
    for (const found of pattern ? text.matchAll(pattern) : []) {
      if (parts.push(text.slice(end, found.index), element("mark", "", found[0])) > 2 * MOST_MARKS) {
        return [...parts, text.slice(found.index + found[0].length)];
      }
      end = found.index + found[0].length;
    }
    return [...parts, text.slice(end)];
  }

  function expander(name, label) {
    const made = button("link more", () => (expanded.delete(name) || expanded.add(name), draw()), label);
    made.setAttribute("aria-expanded", expanded.has(name));
    return made;
  }

  /** Of a long text, at first only its start, or what is around the first match. */
  function drawText(text, name) {
    if (text.length <= CHARACTERS_AT_FIRST) return [element("pre", "", ...marked(text))];
    const start = Math.max(0, (pattern ? text.search(pattern) : 0) - CHARACTERS_AT_FIRST / 2);
    const end = start + CHARACTERS_AT_FIRST;
    const part = `${start ? "…" : ""}${text.slice(start, end)}${end < text.length ? "…" : ""}`;
    const shown = element("pre", "", ...marked(expanded.has(name) ? text : part));
    return [shown, expander(name, `All ${formatNumber(text.length)} characters`)];
  }

  function drawBlock(block, name) {
    const { style, label, text, image } = block;
    if (style === "remark") return element("p", "remark", text);
    const isWhole = image?.startsWith("data:") && !image.includes("\n");
    return element(
      "div",
      `block ${style} ${block === row.hit ? "hit" : ""}`,
      copyButton("Copy this text", () => text),
      label && element("b", "", label),
      ...drawText(text, name),
      isWhole && Object.assign(element("img"), { src: image, alt: text }),
    );
  }

  function drawSection([title, blocks]) {
    const isLong = title === "Request" && blocks.length > MESSAGES_IN_VIEW + 2;
    const earlier = isLong ? blocks.length - MESSAGES_IN_VIEW : 0;
    const isDrawn = (block, at) => at >= earlier || expanded.has(title) || block === row.hit;
    const drawn = blocks.map((block, at) => isDrawn(block, at) && drawBlock(block, `${title} ${at}`));
    const more = isLong && expander(title, `Earlier in the conversation (${formatNumber(earlier)})`);
    return Object.assign(element("section", "", element("h3", "", title), more, ...drawn), { id: `section-${title}` });
  }

  function drawRaw([title, json]) {
    const name = `${title} as JSON`;
    const escaped = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
    const text = expanded.has(name) && json().replace(/[\p{Bidi_Control}\x7f-\x9f]/gu, escaped);
    const copy = copyButton(`Copy the ${title.toLowerCase()} as JSON`, json);
    return element("div", "raw", copy, expander(name, name), ...(text ? drawText(text, `all ${name}`) : []));
  }

  function draw() {
    const { facts, sections, raw } = contents.of(row);
    const badge = element("span", `badge ${row.status}`, row.status);
    const closer = button("", () => panel.dispatchEvent(new Event("close")), "Close");
    const title = element("div", "title", kindLabel(row), element("h2", "", ...marked(row.name)), badge, closer);
    fill(panel, [title, factList(facts, marked), ...raw.map(drawRaw), ...sections.map(drawSection)]);
  }

  /** Show a row with the matches of a search. The row that is shown is only brought up to date. */
  async function show(wanted, sought) {
    const isOther = panel.hidden || wanted.key !== row?.key || sought !== pattern;
    [row, pattern] = [wanted, sought];
    if (isOther) panel.dataset.fresh = true;
    panel.hidden = false;
    await contents.load([wanted]);
    if (row !== wanted) return;
    if (!panel.dataset.fresh) return draw();
    delete panel.dataset.fresh;
    expanded.clear();
    panel.replaceChildren();
    draw();
    panel.scrollTop = 0;
    for (const text of panel.querySelectorAll(".traceback pre")) text.scrollTop = text.scrollHeight;
    (panel.querySelector(".hit mark") ?? panel.querySelector("mark"))?.scrollIntoView({ block: "center" });
  }

  return { show, panel, isOpen: () => !panel.hidden };
})();

function kindLabel({ kind, turn }) {
  return element("span", `kind ${kind}`, kind === "run" ? "agent" : kind, turn && ` ${turn}`);
}
