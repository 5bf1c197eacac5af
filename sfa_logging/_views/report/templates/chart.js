const formatTime = (seconds) => new Date(seconds * 1000).toISOString().slice(0, -5).replace("T", " ");

/** Cut the time that some runs cover into periods of a round length. */
function periodsOf(runs) {
  const MOST_BARS = 48;
  const LENGTHS = [
    ["second", 1], ["10 seconds", 10], ["minute", 60], ["5 minutes", 300], ["15 minutes", 900],
    ["hour", 3600], ["3 hours", 10_800], ["6 hours", 21_600], ["day", 86_400],
    ["7 days", 604_800], ["30 days", 2_592_000],
  ];
  const times = runs.length ? runs.map((run) => run.time) : [Date.now() / 1000];
  const [earliest, latest] = [Math.min(...times), Math.max(...times)];
  const years = Math.ceil((latest - earliest) / MOST_BARS / 31_536_000);
  const [name, seconds] = LENGTHS.find(([, length]) => length * MOST_BARS > latest - earliest) ??
    [`${number(years * 365)} days`, years * 31_536_000];
  const barOf = (time) => Math.floor(time / seconds) - Math.floor(earliest / seconds);
  const starts = Array.from({ length: barOf(latest) + 1 }, (_, bar) => (Math.floor(earliest / seconds) + bar) * seconds);
  const label = (start) => formatTime(start).replace(seconds >= 86_400 ? / .*/ : seconds >= 60 ? /:00$/ : "", "");

  function count(some) {
    const counts = starts.map(() => ({ failed: 0, ok: 0 }));
    for (const run of some) counts[barOf(run.time)][run.failed ? "failed" : "ok"]++;
    return counts;
  }

  function describe(bar, { failed, ok }) {
    return `${label(starts[bar])}: ${number(failed + ok)} ${failed + ok === 1 ? "run" : "runs"}, ${number(failed)} failed`;
  }

  /** Labels at the starts of a few bars: the time of day, and below it the date when that changes. */
  function axis() {
    const step = Math.ceil(starts.length / 6);
    let lastDay;
    return starts.flatMap((start, bar) => {
      if (bar % step || (bar && starts.length - bar < step / 2)) return [];
      const [day, clock] = label(start).split(" ");
      const parts = clock ? [clock, day !== lastDay && day.slice(5)] : [day.slice(5), day.slice(0, 4)];
      const tick = element("span", "", ...parts.map((part) => part && element("span", "", part)));
      tick.style.left = percent(bar / starts.length);
      lastDay = day;
      return [tick];
    });
  }

  return { name, seconds, starts, count, describe, axis };
}

/** Runs and failures per period. A bar is a button that chooses its period: a start and an end. */
function drawChart(periods, runs, chosen, choose) {
  const counts = periods.count(runs);
  const highest = Math.max(1, ...counts.map(({ failed, ok }) => failed + ok));
  const chosenBar = periods.starts.indexOf(chosen?.[0]);
  const bars = counts.map((count, bar) => {
    const parts = Object.entries(count).filter(([, size]) => size).map(([name, size]) => {
      const part = element("span", name);
      part.style.height = percent(size / highest);
      return part;
    });
    const start = periods.starts[bar];
    const made = button("", () => choose(bar === chosenBar ? null : [start, start + periods.seconds]), ...parts);
    press(made, bar === chosenBar);
    return Object.assign(made, { title: periods.describe(bar, count), tabIndex: bar === counts.length - 1 ? 0 : -1 });
  });
  fill(byId("chart"), bars);
  fill(byId("scale"), [element("span", "", number(highest)), element("span", "", "0")]);
  fill(byId("axis"), periods.axis());
  byId("chart-note").value = `${chosenBar < 0 ? "" : `${bars[chosenBar].title} · `}per ${periods.name}, UTC`;
}

/** An agent's share of failures in each period. */
function drawStrip(periods, runs) {
  const cells = periods.count(runs).map((count, bar) => {
    const cell = element("span", count.failed ? "failed" : count.ok ? "ok" : "");
    cell.style.setProperty("--share", percent(count.failed / (count.failed + count.ok || 1)));
    cell.title = periods.describe(bar, count);
    return cell;
  });
  return element("div", "strip", ...cells);
}

byId("chart").addEventListener("keydown", ({ key, target }) => {
  ({ ArrowLeft: target.previousSibling, ArrowRight: target.nextSibling })[key]?.focus();
});
