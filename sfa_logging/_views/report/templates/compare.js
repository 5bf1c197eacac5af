/** Two runs. Each side is the page of its session, in a frame. */
const sides = [...document.querySelectorAll(".side")];

function showRows(keys) {
  sides.forEach((side, at) => {
    const session = new URLSearchParams({ id: query.getAll("id")[at], source: query.getAll("source")[at] ?? "" });
    const target = new URL(`session?${session}#row=${keys[at]}`, location);
    side.querySelector("iframe").contentWindow.location.replace(target);
  });
}

function drawChange({ label, pieces }) {
  const version = (side, tag) => {
    const parts = pieces.map((piece) => (piece[0] === piece[1] ? piece[0] : piece[side] && element(tag, "", piece[side])));
    return element("div", "block", element("b", "", `${"AB"[side]}: ${label}`), element("pre", "", ...parts));
  };
  return element("div", "change", version(0, "del"), version(1, "ins"));
}

function drawPlace({ title, rows, changes }) {
  const heading = element("h2", "", button("link", () => showRows(rows), title));
  return element("div", "place", heading, ...changes.map(drawChange));
}

sides.forEach((side, at) => {
  const tiles = Object.entries(page.figures[at]).filter(([, value]) => value).map(([label, value]) => {
    const name = label === "Outcome" ? `Run ${"AB"[at]}` : label;
    return element("div", "tile", element("dt", "", name), element("dd", "", element("b", "", value)));
  });
  fill(side.querySelector(".tiles"), tiles);
});
const same = element("h2", "", "They asked, answered and did the same.");
fill(byId("places"), page.places.length ? page.places.map(drawPlace) : [same]);
showRows(page.places[0]?.rows ?? page.runs);
