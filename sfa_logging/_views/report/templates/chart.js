const formatTime = (seconds) => new Date(seconds * 1000).toISOString().slice(0, -5).replace("T", " ");

/** Runs and failures per period. A bar is a button that chooses its period. */
function makeChart(runs, onChoice) {
  const MOST_BARS = 48;
  const PERIODS = [
    ["second", 1], ["10 seconds", 10], ["minute", 60], ["5 minutes", 300], ["15 minutes", 900],
    ["hour", 3600], ["3 hours", 10_800], ["6 hours", 21_600], ["day", 86_400],
    ["7 days", 604_800], ["30 days", 2_592_000],
  ];
  const [earliest, latest] = [Math.min, Math.max].map((pick) =>
    runs.reduce((best, run) => pick(best, run.time), runs[0].time),
  );
  const years = Math.ceil((latest - earliest) / MOST_BARS / 31_536_000);
  const [periodName, seconds] = PERIODS.find(([, length]) => length * MOST_BARS > latest - earliest) ??
    [`${number(years * 365)} days`, years * 31_536_000];
  const barOf = (time) => Math.floor(time / seconds) - Math.floor(earliest / seconds);
  const startOf = (bar) =>
    formatTime((Math.floor(earliest / seconds) + bar) * seconds)
      .replace(seconds >= 86_400 ? / .*/ : seconds >= 60 ? /:00$/ : "", "");
  let chosen = null;

  function choose(bar) {
    chosen = bar;
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
  }

  const buttons = Array.from({ length: barOf(latest) + 1 }, (_, bar) => {
    const button = element("button", "");
    button.tabIndex = bar === barOf(latest) ? 0 : -1;
    button.addEventListener("click", () => {
      choose(chosen === bar ? null : bar);
      onChoice();
    });
    button.addEventListener("keydown", ({ key }) => {
      buttons[bar + { ArrowLeft: -1, ArrowRight: 1 }[key]]?.focus();
    });
    return button;
  });

  function draw(shown) {
    const counts = buttons.map(() => ({ failed: 0, ok: 0 }));
    for (const run of shown) counts[barOf(run.time)][run.failed ? "failed" : "ok"]++;
    const highest = Math.max(1, ...counts.map(({ failed, ok }) => failed + ok));
    counts.forEach((count, bar) => {
      const parts = Object.entries(count).filter(([, size]) => size).map(([name, size]) => {
        const part = element("span", name);
        part.style.height = `${(100 * size) / highest}%`;
        return part;
      });
      const total = count.failed + count.ok;
      buttons[bar].replaceChildren(...parts);
      buttons[bar].title =
        `${startOf(bar)}: ${number(total)} ${total === 1 ? "run" : "runs"}, ${number(count.failed)} failed`;
    });
    byId("scale").replaceChildren(element("span", "", number(highest)), element("span", "", "0"));
  }

  choose(null);
  byId("chart").append(...buttons);
  byId("chart-note").value = `per ${periodName}, UTC`;
  byId("axis").append(...[...new Set([0, barOf(latest)])].map((bar) => element("span", "", startOf(bar))));
  return {
    draw,
    clear: () => choose(null),
    hasChoice: () => chosen !== null,
    includes: (run) => chosen === null || barOf(run.time) === chosen,
  };
}
