"use strict";

const byId = (id) => document.getElementById(id);
const dataOf = (id) => JSON.parse(byId(id).textContent);
const number = (value) => value.toLocaleString("en-US");
const isPressed = (button) => button.getAttribute("aria-pressed") === "true";
const isShortcut = (event) =>
  !(event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select"));

/** The only way in which logged text gets onto the page: `append` makes text nodes of strings. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function factList(facts) {
  const pairs = facts.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]);
  return element("dl", "facts", ...pairs);
}

function onToggle(button, action) {
  button.addEventListener("click", () => {
    button.setAttribute("aria-pressed", !isPressed(button));
    action();
  });
}

byId("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && isShortcut(event)) {
    event.preventDefault();
    byId("search").select();
  }
});
