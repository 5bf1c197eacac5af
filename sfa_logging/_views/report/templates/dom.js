// Making elements, and updating them in place. Every page's script begins with this file.
"use strict";

function byId(id) {
  return document.getElementById(id);
}

/**
 * Make an element. Children that are false, null or empty are left out.
 * This is the only way in which logged text gets onto a page: `append` makes text nodes of strings.
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function button(className, onclick, ...children) {
  const made = element("button", className, ...children);
  made.type = "button";
  made.onclick = onclick;
  return made;
}

function link(href, ...children) {
  const made = element("a", "", ...children);
  made.href = href;
  return made;
}

/** A sentence of ours among logged texts. */
function remark(...parts) {
  return element("p", "remark", ...parts);
}

function isPressed(toggle) {
  return toggle.getAttribute("aria-pressed") === "true";
}

function setPressed(toggle, isOn) {
  toggle.setAttribute("aria-pressed", isOn);
}

function statusBadge(status) {
  return element("span", `badge ${status}`, status);
}

/** A large figure with its label, and perhaps a few words in red on what is wrong. */
function tile(label, figure, trouble) {
  const value = element("dd", "", element("b", "", figure), " ", element("small", "", trouble));
  return element("div", "tile", element("dt", "", label), value);
}

/** A box of logged text under a label. `parts` are texts and elements. */
function textBox(style, label, ...parts) {
  return element("div", `block ${style}`, element("b", "", label), element("pre", "", ...parts));
}

/** A list of names and values. `partsOf` may turn a value and its index into texts and elements. */
function factList(facts, partsOf = (value) => [value]) {
  const list = element("dl", "facts");
  for (const [index, [name, value]] of facts.entries()) {
    list.append(element("dt", "", name), element("dd", "", ...partsOf(value, index)));
  }
  return list;
}

/** A button that copies what `textToCopy` returns. */
function copyButton(label, textToCopy) {
  async function copy(event) {
    const clicked = event.currentTarget;
    await navigator.clipboard.writeText(textToCopy());
    clicked.classList.add("done");
    setTimeout(() => clicked.classList.remove("done"), 1500);
  }
  const made = button("copy", copy);
  made.setAttribute("aria-label", label);
  made.hidden = !navigator.clipboard; // A page that another host serves over plain HTTP has none.
  return made;
}

/**
 * Give a parent these children by changing what is there as little as possible, so that focus,
 * scrolling and selected text survive. Children are paired by id, and otherwise in order.
 */
function fill(parent, children) {
  const present = [...parent.childNodes];
  const presentById = new Map(present.filter((node) => node.id).map((node) => [node.id, node]));
  const presentWithoutId = present.filter((node) => !node.id).values();

  function reusedOrNew(wanted) {
    let old = presentById.get(wanted.id);
    if (!wanted.id) old = presentWithoutId.next().value;
    if (old?.nodeName !== wanted.nodeName) return wanted;
    patch(old, wanted);
    return old;
  }

  const nodes = children.filter(Boolean).map(reusedOrNew);
  const kept = new Set(nodes);
  for (const node of present) {
    if (!kept.has(node)) node.remove();
  }
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Make a node that is on the page equal to one that is not. */
function patch(old, wanted) {
  if (old.nodeType === Node.TEXT_NODE) {
    // Appending keeps a selection in a text that grows, such as a log.
    if (wanted.data.startsWith(old.data)) old.appendData(wanted.data.slice(old.length));
    else old.data = wanted.data;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    // The content security policy forbids setting the attribute `style`.
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = wanted.onclick;
  old.ondblclick = wanted.ondblclick;
  fill(old, [...wanted.childNodes]);
}

function formatNumber(value) {
  return value.toLocaleString("en-US");
}

/** "1 run" or "1,200 runs". */
function counted(count, noun) {
  if (count === 1) return `1 ${noun}`;
  return `${formatNumber(count)} ${noun}s`;
}

/** A fraction as a CSS percentage. */
function percent(fraction) {
  return `${100 * fraction}%`;
}

/** Return the choice after a click on `clicked`: that one, or none if it was chosen already. */
function toggled(chosen, clicked) {
  if (chosen === clicked) return "";
  return clicked;
}

function clamp(value, lowest, highest) {
  return Math.min(Math.max(value, lowest), highest);
}
