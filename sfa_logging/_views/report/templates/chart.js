// The history's pictures: runs and failures in each period, and each agent's strip of failures.

/**
 * Draw a bar for each period. A click calls `choose` with its period, a start and an end,
 * or with null if that period is the `chosen` one already.
 */
function drawChart(periods, runs, chosen, choose) {
  const counts = periods.count(runs);
  const totals = counts.map((count) => Object.values(count).reduce((sum, size) => sum + size));
  const highest = Math.max(1, ...totals);
  const chosenIndex = periods.starts.indexOf(chosen?.[0]);

  function drawBar(count, index) {
    const start = periods.starts[index];
    let period = [start, start + periods.seconds];
    if (index === chosenIndex) period = null;
    const bar = button("", () => choose(period));
    for (const [outcome, size] of Object.entries(count)) {
      if (!size) continue;
      const part = element("span", outcome);
      part.style.height = percent(size / highest);
      bar.append(part);
    }
    bar.title = periods.describe(index, count);
    bar.tabIndex = index === counts.length - 1 ? 0 : -1; // The arrow keys lead to the others.
    setPressed(bar, index === chosenIndex);
    return bar;
  }

  const bars = counts.map(drawBar);
  let note = `per ${periods.name}, UTC`;
  if (chosenIndex >= 0) note = `${bars[chosenIndex].title} · ${note}`;
  byId("chart-note").value = note;
  fill(byId("chart"), bars);
  fill(byId("scale"), [element("span", "", formatNumber(highest)), element("span", "", "0")]);
  fill(byId("axis"), periods.axisLabels());
}

/** Return a strip that is the redder in a period, the more of an agent's runs failed then. */
function drawStrip(periods, runs) {
  const strip = element("div", "strip");
  for (const [index, count] of periods.count(runs).entries()) {
    const cell = element("span");
    if (count.failed) {
      cell.className = "failed";
      cell.style.setProperty("--share", percent(count.failed / (count.failed + count.ok)));
    } else if (count.ok) {
      cell.className = "ok";
    }
    cell.title = periods.describe(index, count);
    strip.append(cell);
  }
  return strip;
}

byId("chart").addEventListener("keydown", (event) => {
  if (event.key === "ArrowLeft") event.target.previousSibling?.focus();
  if (event.key === "ArrowRight") event.target.nextSibling?.focus();
});
