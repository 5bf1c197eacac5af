// The page of two runs. Each side is the page of its session, in a frame.

const POLL_PAUSE = 500; // milliseconds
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
  for (const [index, piece] of change.pieces.entries()) {
    if (!change.changed.includes(index)) parts.push(piece[side]);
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

function drawSameness() {
  const items = page.setAside.map((line) => element("li", "", line));
  const list = items.length && element("ul", "set-aside", ...items);
  return element("div", "place", element("h2", "", page.verdict), list);
}

/** Draw the page. The two timelines stay where the user has put them, until the runs part. */
function drawComparison(olderPage) {
  sideElements.forEach(drawFigures);
  const places = page.places.map(drawPlace);
  if (!places.length) places.push(drawSameness());
  fill(byId("places"), [...places, ...page.findings.map((text) => element("p", "", text))]);
  const haveJustParted = page.places.length && !olderPage?.places.length;
  if (!olderPage || haveJustParted) showRows(page.places[0]?.rows ?? page.runs);
}

drawComparison();
keepUp(drawComparison, POLL_PAUSE);
