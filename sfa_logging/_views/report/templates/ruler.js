// The ruler above the timeline: the stretch of time in view, its ticks, and zooming by drag.

const TICK_WIDTH = 52; // pixels that a tick's label needs
const SHORTEST_DRAG = 4; // pixels; anything less is a click
const TIME_UNITS = [
  { name: "d", milliseconds: 86_400_000 },
  { name: "h", milliseconds: 3_600_000 },
  { name: "m", milliseconds: 60_000 },
  { name: "s", milliseconds: 1000 },
  { name: "ms", milliseconds: 1 },
];

/** Return the smallest round step, such as 1, 2, 5, 10 or 20, that is at least `least`. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [power, 2 * power, 5 * power, 10 * power].find((step) => step >= least);
}

/** A range is a `start` and a `length`, in milliseconds from the session's start. A row is one. */
class Ruler {
  #ticks = byId("ticks");
  #whole = { start: 0, length: 1 };
  #inView = this.#whole;
  #onZoom;

  /** `onZoom` is called after the user has changed the range in view. */
  constructor(onZoom) {
    this.#onZoom = onZoom;
    this.#ticks.addEventListener("pointerdown", (event) => this.#startDrag(event));
    byId("unzoom").addEventListener("click", () => this.#zoomTo(this.#whole));
  }

  get #isZoomed() {
    return this.#inView !== this.#whole;
  }

  setSessionLength(length) {
    this.#whole.length = Math.max(length, 1);
    this.draw();
  }

  /** Zoom to a range, or out again if that range is in view already. */
  toggleZoom(range) {
    if (this.#isZoomed && this.#inView.start === range.start) this.#zoomTo(this.#whole);
    else this.#zoomTo(range);
  }

  /** Return the zoom as text for the address; "" if the whole session is in view. */
  zoomText() {
    if (!this.#isZoomed) return "";
    return `${this.#inView.start.toFixed(3)}_${this.#inView.length.toFixed(3)}`;
  }

  /** Show the range of a `zoomText`, or the whole session if the text is none. */
  restoreZoom(text = "") {
    const [start, length] = text.split("_").map(Number);
    if (Number.isFinite(start + length)) this.#show({ start, length });
    else this.#show(this.#whole);
  }

  /** Give an element the place and the width of a range. */
  place(bar, range) {
    const left = (range.start - this.#inView.start) / this.#inView.length;
    const right = left + range.length / this.#inView.length;
    bar.hidden = right < 0 || left > 1.001;
    bar.style.left = `min(${percent(Math.max(left, 0))}, 100% - 3px)`;
    bar.style.width = percent(Math.min(right, 1) - Math.max(left, 0));
  }

  draw() {
    const width = this.#ticks.clientWidth;
    const leastMilliseconds = (this.#inView.length * TICK_WIDTH) / Math.max(width, TICK_WIDTH);
    const fittingUnit = TIME_UNITS.find((unit) => unit.milliseconds < 2 * leastMilliseconds);
    const unit = fittingUnit ?? TIME_UNITS.at(-1);
    const step = roundStep(leastMilliseconds / unit.milliseconds);
    const stepShare = (step * unit.milliseconds) / this.#inView.length;
    const sign = this.#isZoomed ? "+" : "";
    const labels = [];
    for (let count = 0; count * stepShare + TICK_WIDTH / width <= 1; count++) {
      const amount = Number((count * step).toPrecision(6)); // 0.3, and not 0.30000000000000004
      const label = element("span", "", `${sign}${amount}${unit.name}`);
      label.style.left = percent(count * stepShare);
      labels.push(label);
    }
    fill(this.#ticks, [...labels, byId("range")]);
    byId("tree").style.setProperty("--tick", percent(stepShare));
  }

  #show(range) {
    this.#inView = this.#whole;
    if (range !== this.#whole) {
      this.#inView = { start: range.start, length: Math.max(range.length, 0.01) };
    }
    byId("unzoom").hidden = !this.#isZoomed;
    this.draw();
  }

  #zoomTo(range) {
    this.#show(range);
    this.#onZoom();
  }

  #timeAt(event) {
    const box = this.#ticks.getBoundingClientRect();
    const share = clamp((event.clientX - box.left) / box.width, 0, 1);
    return this.#inView.start + share * this.#inView.length;
  }

  #rangeBetween(oneEvent, otherEvent) {
    const one = this.#timeAt(oneEvent);
    const other = this.#timeAt(otherEvent);
    return { start: Math.min(one, other), length: Math.abs(one - other) };
  }

  /** Mark the range that is dragged over, and zoom to it when the pointer is let go. */
  #startDrag(down) {
    const ticks = this.#ticks;
    const marker = element("span");
    marker.id = "range";
    ticks.append(marker);
    ticks.setPointerCapture(down.pointerId);

    const endDrag = (end) => {
      ticks.onpointermove = null;
      ticks.onpointerup = null;
      ticks.onpointercancel = null;
      marker.remove();
      const isDrag = Math.abs(end.clientX - down.clientX) > SHORTEST_DRAG;
      if (end.type === "pointerup" && isDrag) this.#zoomTo(this.#rangeBetween(down, end));
    };
    ticks.onpointermove = (move) => this.place(marker, this.#rangeBetween(down, move));
    ticks.onpointerup = endDrag;
    ticks.onpointercancel = endDrag;
  }
}
