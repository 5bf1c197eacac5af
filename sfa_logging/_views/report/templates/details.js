/** The panel beside the timeline. A block is [style, label, index of its text]. */
const details = (() => {
  const MESSAGES_IN_VIEW = 3;
  const panel = byId("details");
  let parsed;
  const data = () => (parsed ??= dataOf("details-data"));

  function drawBlock([style, label, text]) {
    if (text === null) return element("p", "remark", label);
    const caption = label ? element("b", "", label) : "";
    return element("div", `block ${style}`, caption, element("pre", "", data().texts[text]));
  }

  function drawSection([title, blocks]) {
    const drawn = blocks.map(drawBlock);
    if (title === "Request" && drawn.length > MESSAGES_IN_VIEW + 1) {
      const earlier = drawn.splice(0, drawn.length - MESSAGES_IN_VIEW);
      const summary = element("summary", "", "Earlier in the conversation");
      drawn.unshift(element("details", "", summary, ...earlier));
    }
    return [element("h3", "", title), ...drawn];
  }

  function show(row) {
    const { facts, sections } = data().details[row.index];
    const button = element("button", "", "Close");
    button.addEventListener("click", close);
    const badge = element("span", `badge ${row.status}`, row.status);
    const title = element("div", "title", kindLabel(row), element("h2", "", row.name), badge, button);
    panel.replaceChildren(title, factList(facts), ...sections.flatMap(drawSection));
    panel.hidden = false;
    panel.scrollTop = 0;
    for (const text of panel.querySelectorAll(".traceback pre")) text.scrollTop = text.scrollHeight;
  }

  function close() {
    panel.hidden = true;
    byId("tree").focus();
  }

  /** Return a test of whether a row's details hold some lower-case text. */
  function containing(wanted) {
    const holds = (text) => text.toLowerCase().includes(wanted);
    const found = data().texts.map(holds);
    return (row) => {
      const { facts, sections } = data().details[row.index];
      const inBlocks = sections.some(([, blocks]) => blocks.some(([, , text]) => found[text]));
      return inBlocks || facts.some(([, value]) => holds(value));
    };
  }

  return { show, close, containing, isOpen: () => !panel.hidden, focus: () => panel.focus() };
})();

function kindLabel({ kind }) {
  return element("span", `kind ${kind}`, kind === "run" ? "agent" : kind);
}
