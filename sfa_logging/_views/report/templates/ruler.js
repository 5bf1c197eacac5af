/** The stretch of time in view, in milliseconds from the session's start, and zooming by drag. */
function makeRuler(onZoom) {
  const TICK_WIDTH = 52;
  const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000], ["ms", 1]];
  const ticks = byId("ticks");
  const whole = { start: 0, length: 1 };
  let view = whole;

  function draw() {
    const least = (view.length * TICK_WIDTH) / Math.max(ticks.clientWidth, TICK_WIDTH);
    const [unit, size] = UNITS.find(([, size]) => least * 2 > size) ?? UNITS.at(-1);
    const power = 10 ** Math.floor(Math.log10(least / size));
    const step = [1, 2, 5, 10].map((times) => times * power).find((step) => step * size >= least);
    const share = (step * size) / view.length;
    const labels = [];
    for (let count = 0; count * share + TICK_WIDTH / ticks.clientWidth <= 1; count++) {
      const sign = view === whole ? "" : "+";
      const label = element("span", "", `${sign}${Number((count * step).toPrecision(6))}${unit}`);
      label.style.left = percent(count * share);
      labels.push(label);
    }
    fill(ticks, [...labels, ticks.querySelector("#range")]);
    byId("tree").style.setProperty("--tick", percent(share));
  }

  function setView(range) {
    view = range === whole ? whole : { start: range.start, length: Math.max(range.length, 0.01) };
    byId("unzoom").hidden = view === whole;
    draw();
  }

  function zoom(range = whole) {
    setView(range);
    onZoom();
  }

  function restore(text = "") {
    const [start, length] = text.split("_").map(Number);
    setView(Number.isFinite(start + length) ? { start, length } : whole);
  }

  function setLength(length) {
    whole.length = Math.max(length, 1);
    draw();
  }

  function place(bar, { start, length }) {
    const [left, right] = [start, start + length].map((time) => (time - view.start) / view.length);
    bar.hidden = right < 0 || left > 1.001;
    bar.style.left = `min(${percent(Math.max(left, 0))}, 100% - 3px)`;
    bar.style.width = percent(Math.min(right, 1) - Math.max(left, 0));
  }

  ticks.addEventListener("pointerdown", (down) => {
    const box = ticks.getBoundingClientRect();
    const timeAt = ({ clientX }) =>
      view.start + view.length * Math.min(Math.max((clientX - box.left) / box.width, 0), 1);
    const rangeTo = (event) => ({
      start: Math.min(timeAt(down), timeAt(event)),
      length: Math.abs(timeAt(down) - timeAt(event)),
    });
    const marker = ticks.appendChild(Object.assign(element("span"), { id: "range" }));
    ticks.setPointerCapture(down.pointerId);
    ticks.onpointermove = (move) => place(marker, rangeTo(move));
    ticks.onpointerup = ticks.onpointercancel = (end) => {
      ticks.onpointermove = ticks.onpointerup = ticks.onpointercancel = null;
      marker.remove();
      if (end.type === "pointerup" && Math.abs(end.clientX - down.clientX) > 4) zoom(rangeTo(end));
    };
  });
  byId("unzoom").addEventListener("click", () => zoom());

  const toggleZoom = (row) => zoom(view.start === row.start && view !== whole ? whole : row);
  const zoomed = () => view !== whole && `${view.start.toFixed(3)}_${view.length.toFixed(3)}`;
  return { draw, place, toggleZoom, zoomed, restore, setLength };
}
