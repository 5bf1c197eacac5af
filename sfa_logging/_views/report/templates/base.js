"use strict";

const byId = (id) => document.getElementById(id);
const dataOf = (id) => JSON.parse(byId(id).textContent);
const number = (value) => value.toLocaleString("en-US");
const percent = (fraction) => `${100 * fraction}%`;
const isPressed = (button) => button.getAttribute("aria-pressed") === "true";
const press = (button, isOn) => button.setAttribute("aria-pressed", isOn);
const isShortcut = (event) =>
  !(event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select"));

let page = dataOf("page-data");
const isLive = "version" in page;
const query = new URLSearchParams(location.search);

/** The only way in which logged text gets onto the page: `append` makes text nodes of strings. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function button(className, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { type: "button", onclick });
}

/**
 * Give a parent these children by changing what is there as little as possible, so that focus,
 * scrolling and selected text survive. Children are paired by id, and otherwise in order.
 */
function fill(parent, children) {
  const present = [...parent.childNodes];
  const named = new Map(present.filter((node) => node.id).map((node) => [node.id, node]));
  const nameless = present.filter((node) => !node.id).values();
  const nodes = children.filter(Boolean).map((wanted) => {
    const old = wanted.id ? named.get(wanted.id) : nameless.next().value;
    return old?.nodeName === wanted.nodeName ? patch(old, wanted) : wanted;
  });
  const kept = new Set(nodes);
  for (const node of present) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(old, wanted) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (wanted.data.startsWith(old.data)) old.appendData(wanted.data.slice(old.length));
    else old.data = wanted.data;
    return old;
  }
  for (const { name } of [...old.attributes]) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (name === "style") old.style.cssText = value; // The security policy forbids the attribute.
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  Object.assign(old, { onclick: wanted.onclick, ondblclick: wanted.ondblclick });
  fill(old, [...wanted.childNodes]);
  return old;
}

function factList(facts, show = (text) => [text]) {
  const pairs = facts.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", ...show(value))]);
  return element("dl", "facts", ...pairs);
}

function copyButton(label, text) {
  const made = button("copy", async ({ currentTarget }) => {
    await navigator.clipboard.writeText(text());
    currentTarget.classList.add("done");
    setTimeout(() => currentTarget.classList.remove("done"), 1500);
  });
  made.setAttribute("aria-label", label);
  made.hidden = !navigator.clipboard; // A page that another host serves over plain HTTP has none.
  return made;
}

function onToggle(toggle, action) {
  toggle.addEventListener("click", () => {
    press(toggle, !isPressed(toggle));
    action();
  });
}

/** The view, as the part of the address after `#`. */
const address = (() => {
  let wanted = location.hash;
  let isKeyHeld = false; // Browsers ignore a page that changes its address too often.
  const flush = () => {
    if (!isKeyHeld && wanted !== location.hash) history.replaceState(null, "", wanted || location.href.split("#")[0]);
  };
  addEventListener("keydown", (event) => (isKeyHeld = event.repeat), true);
  addEventListener("keyup", () => isKeyHeld && ((isKeyHeld = false), flush()));
  return {
    /** Call `apply` with the view, now and whenever the user changes the address. */
    read(apply) {
      const now = () => apply(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
      addEventListener("hashchange", now);
      now();
    },
    write(view) {
      const text = String(new URLSearchParams(Object.entries(view).filter(([, value]) => value)));
      wanted = text && `#${text}`;
      flush();
    },
  };
})();

/** Ask the viewer's server about what this page shows. Null stands for nothing new. */
async function ask(path, parameters) {
  const response = await fetch(`${path}?${new URLSearchParams([...query, ...parameters])}`);
  if (!response.ok) throw new Error(await response.text());
  return response.status === 204 ? null : response.json();
}

function tellOffline(error) {
  const why = error instanceof TypeError ? "sfa-log view has ended." : error?.message;
  Object.assign(byId("offline"), { hidden: !error, textContent: error ? `Not live: ${why}` : "" });
}

/** In the viewer, call `update` whenever `page` has changed. */
async function keepUp(update) {
  const PAUSE = 250;
  for (let spent = 0; isLive; ) {
    await new Promise((resume) => setTimeout(resume, Math.max(PAUSE, spent)));
    if (document.hidden) continue;
    const started = performance.now();
    const newer = await ask("", [["after", page.version]]).catch((error) => error);
    tellOffline(newer instanceof Error ? newer : null);
    if (newer?.version) {
      page = newer;
      drawHeading();
      await update();
    }
    spent = newer instanceof Error ? 8 * PAUSE : performance.now() - started;
  }
}

function drawHeading() {
  const badge = page.status && element("span", `badge ${page.status}`, page.status);
  const subtitle = element("p", "", page.subtitle, page.code && element("code", "", page.code));
  const tiles = page.tiles.map(([label, figure, trouble]) => {
    const value = element("dd", "", element("b", "", figure), " ", element("small", "", trouble));
    return element("div", "tile", element("dt", "", label), value);
  });
  const notices = page.notices.map((text) => Object.assign(element("p", "notice", text), { role: "note" }));
  const heading = element("div", "heading", element("h1", "", page.title), badge, subtitle);
  fill(byId("heading"), [heading, tiles.length && element("dl", "tiles", ...tiles), ...notices]);
}

/** The viewer's pages share what is chosen in one of them. */
const remembered = {
  get: (name) => (isLive && sessionStorage.getItem(name)) || "",
  set: (name, value) => isLive && sessionStorage.setItem(name, value),
};

const { style: rootStyle } = document.documentElement;
rootStyle.colorScheme = remembered.get("theme");
addEventListener("storage", () => (rootStyle.colorScheme = remembered.get("theme")));
byId("theme").addEventListener("click", () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  rootStyle.colorScheme = (rootStyle.colorScheme || preferred) === "dark" ? "light" : "dark";
  remembered.set("theme", rootStyle.colorScheme);
});
if (byId("back")) byId("back").href = `./${remembered.get("history")}`;

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && isShortcut(event)) {
    event.preventDefault();
    byId("search")?.select();
  }
});
drawHeading();
