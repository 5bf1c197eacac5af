// The page of two runs. Each side is the page of its session, in a frame.

const SIDE_NAMES = ["A", "B"];
const sideElements = [...document.querySelectorAll(".side")];

/** Open a row on each side, given their two keys. */
function showRows(keys) {
  for (const [side, sideElement] of sideElements.entries()) {
    const id = query.getAll("id")[side];
    const source = query.getAll("source")[side] ?? "";
    const url = `session?${new URLSearchParams({ id, source })}#row=${keys[side]}`;
    // Unlike setting `src`, this adds nothing to the browser's history.
    sideElement.querySelector("iframe").contentWindow.location.replace(new URL(url, location));
  }
}

/** Draw one side's version of a text. Each piece has A's text and B's. */
function drawVersion(change, side, changeTag) {
  const parts = [];
  for (const piece of change.pieces) {
    const [inA, inB] = piece;
    if (inA === inB) parts.push(piece[side]);
    else if (piece[side]) parts.push(element(changeTag, "", piece[side]));
  }
  return textBox("", `${SIDE_NAMES[side]}: ${change.label}`, ...parts);
}

function drawChange(change) {
  return element("div", "change", drawVersion(change, 0, "del"), drawVersion(change, 1, "ins"));
}

function drawPlace(place) {
  const link = button("link", () => showRows(place.rows), place.title);
  return element("div", "place", element("h2", "", link), ...place.changes.map(drawChange));
}

function drawFigures(sideElement, side) {
  const { Outcome: outcome, ...figures } = page.figures[side];
  const tiles = [tile(`Run ${SIDE_NAMES[side]}`, outcome)];
  for (const [label, figure] of Object.entries(figures)) {
    if (figure) tiles.push(tile(label, figure));
  }
  fill(sideElement.querySelector(".tiles"), tiles);
}

function drawComparison() {
  sideElements.forEach(drawFigures);
  const parts = page.places.map(drawPlace);
  if (!parts.length) parts.push(element("h2", "", "They asked, answered and did the same."));
  fill(byId("places"), parts);
  showRows(page.places[0]?.rows ?? page.runs);
}

drawComparison();
