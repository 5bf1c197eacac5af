/** The table of runs and what is above it. All is drawn from `view`, which is also the address. */
const ROWS_AT_A_TIME = 100;
const FILTERS = ["q", "agent", "failures", "replays", "period"];
const [search, agentChoice] = ["search", "agent"].map(byId);
let view = {};
let drawnCount = ROWS_AT_A_TIME;
let toCompare = null;

function change(changes) {
  view = { ...view, ...changes };
  if (!("open" in changes)) drawnCount = ROWS_AT_A_TIME;
  address.write(view);
  draw();
}

function draw() {
  const wanted = view.q?.trim().toLowerCase();
  const ofKind = page.rows.filter((run) => run.replay === Boolean(view.replays));
  const found = ofKind.filter(
    (run) =>
      (run.failed || !view.failures) &&
      (!view.agent || run.agent === view.agent) &&
      (!wanted || searchedText(run).includes(wanted)),
  );
  const period = view.period ? view.period.split("_").map(Number) : null;
  const matches = period ? found.filter(({ time }) => period[0] <= time && time < period[1]) : found;
  const periods = new Periods(page.rows);
  drawChart(periods, found, period, (chosen) => change({ period: chosen?.join("_") }));
  drawAgents(periods);
  drawControls(matches.length, ofKind.length);
  drawRuns(matches);
}

function searchedText(run) {
  const texts = [run.agent, run.input, run.output, run.error, ...run.facts.map(([, value]) => value)];
  return (run.searched ??= texts.join("\n").toLowerCase());
}

function drawControls(matches, total) {
  const isFiltered = FILTERS.some((name) => view[name]);
  const names = new Set([...page.agents.map(({ name }) => name), view.agent].filter(Boolean));
  fill(agentChoice, [new Option("All agents", ""), ...[...names].map((name) => new Option(name, name))]);
  agentChoice.value = view.agent ?? "";
  if (search.value !== (view.q ?? "")) search.value = view.q ?? "";
  for (const name of ["failures", "replays"]) setPressed(byId(name), Boolean(view[name]));
  byId("replays").hidden = !page.rows.some((run) => run.replay);
  byId("clear").hidden = !isFiltered;
  byId("count").value = `${isFiltered ? `${formatNumber(matches)} of ` : ""}${formatNumber(total)}`;
  byId("end").hidden = drawnCount >= matches;
  byId("none").hidden = matches > 0;
}

function drawAgents(periods) {
  const chooser = (name) => button("link", () => change({ agent: view.agent === name ? "" : name }), name);
  const meter = (shares, ...names) => {
    const bars = names.map((name) => element("span", name));
    bars.forEach((bar, at) => (bar.style.width = percent(shares[names[at]])));
    return element("td", "wide meter", element("div", "", ...bars));
  };
  const lines = page.agents.map(({ name, runs, failed, p50, p95, tokens, cost, shares }) =>
    element(
      "tr",
      "",
      Object.assign(element("th", "", chooser(name)), { scope: "row" }),
      element("td", "number", formatNumber(runs)),
      element("td", failed ? "number bad" : "number", formatNumber(failed)),
      element("td", "number", p50),
      element("td", "number roomy", p95),
      meter(shares, "p95", "p50"),
      element("td", "number wide", tokens),
      element("td", "number", cost),
      meter(shares, "cost"),
    ),
  );
  fill(byId("agent-rows"), lines);
  const runsOf = Map.groupBy(page.rows.filter((run) => !run.replay), (run) => run.agent);
  const failing = page.failing.map(({ name, text, began }) => {
    const summary = element("p", "", chooser(name), " ", element("span", began ? "began" : "", text));
    return element("li", "", summary, drawStrip(periods, runsOf.get(name)));
  });
  fill(byId("failing-rows"), failing);
  fill(byId("failing-axis"), periods.axisLabels());
  byId("failing").hidden = !failing.length;
}

function drawRuns(matches) {
  const key = view.sort?.replace("-", "") || "time";
  const sign = view.sort && !view.sort.startsWith("-") ? 1 : -1;
  for (const sorter of document.querySelectorAll("[data-key]")) {
    sorter.parentElement.ariaSort = sorter.dataset.key !== key ? null : sign > 0 ? "ascending" : "descending";
  }
  const sorted = matches.toSorted((a, b) => sign * ((a[key] > b[key]) - (a[key] < b[key])) || b.time - a.time);
  const opened = sorted.find((run) => run.key === view.open);
  drawnCount = Math.max(drawnCount, sorted.indexOf(opened) + 1);
  const ids = new Map(); // Two lines can be alike in all.
  const lines = sorted.slice(0, drawnCount).flatMap((run) => {
    const id = `run-${run.key}-${ids.set(run.key, (ids.get(run.key) ?? 0) + 1).get(run.key)}`;
    const line = Object.assign(drawRun(run, run === opened), { id });
    return run === opened ? [line, Object.assign(drawOpened(run), { id: `${id}-more` })] : [line];
  });
  fill(byId("run-rows"), lines);
}

function drawRun(run, isOpen) {
  const time = formatTime(run.time);
  const opener = button("link", null, element("span", "year", time.slice(0, 5)), time.slice(5));
  const isLinked = isLive && run.session;
  const line = element(
    "tr",
    "summary",
    element("td", "", opener),
    element("td", "", isLinked ? sessionLink(run, run.agent) : run.agent),
    element("td", "status", element("span", `badge ${run.status}`, run.status)),
    element("td", "number duration roomy", run.duration),
    element("td", "number cost", run.cost),
    element("td", "wide", run.input),
    element("td", run.error ? "wide bad" : "wide", run.error || run.output),
  );
  opener.setAttribute("aria-expanded", isOpen);
  line.onclick = ({ target }) => target.matches("a") || change({ open: isOpen ? "" : run.key });
  return line;
}

function sessionLink(run, text) {
  return Object.assign(element("a", "", text), { href: `session?${new URLSearchParams({ id: run.session })}#run=${run.key}` });
}

function drawOpened(run) {
  const block = (style, label, text) =>
    text && element("div", `block ${style}`, element("b", "", label), element("pre", "", text));
  const unexplained = run.failed && `The run ${run.status === "failed" ? "" : "was "}${run.status}. This page has only its line.`;
  const summaries = [["Input", run.input], ["Output", run.output]].filter(([, text]) => text);
  const parts = element(
    "div",
    "",
    element("p", "ways", ...waysOn(run)),
    block("error", "Error", run.error || unexplained),
    block("", "Last steps", run.steps),
    block("traceback", "Traceback", run.traceback),
    factList([...summaries, ["Duration", run.duration], ...run.facts]),
  );
  const colSpan = [...byId("runs").rows[0].cells].filter((shown) => shown.offsetWidth).length;
  return element("tr", "more", Object.assign(element("td", "", parts), { colSpan }));
}

function waysOn(run) {
  if (!isLive) {
    const copy = copyButton("Copy the command", () => run.command);
    return run.command ? ["To open this run: ", element("code", "", run.command), copy] : [];
  }
  if (!run.session) return [];
  const pair = [toCompare, run].flatMap((each) => [["id", each?.session], ["run", each?.key]]);
  const comparer =
    toCompare && toCompare.key !== run.key
      ? button("", () => location.assign(`compare?${new URLSearchParams(pair)}`), `Compare with ${toCompare.agent} of ${formatTime(toCompare.time)}`)
      : button("", () => ((toCompare = toCompare ? null : run), draw()), toCompare ? "Now open the other run" : "Compare…");
  return [sessionLink(run, run.failed ? "Open the session at the cause" : "Open the session"), comparer];
}

for (const sorter of document.querySelectorAll("[data-key]")) {
  sorter.addEventListener("click", () => {
    const { key } = sorter.dataset;
    const was = sorter.parentElement.ariaSort;
    const isAscending = was ? was === "descending" : ["agent", "status"].includes(key);
    change({ sort: isAscending ? key : `-${key}` });
  });
}
for (const name of ["failures", "replays"]) {
  byId(name).addEventListener("click", () => change({ [name]: !view[name] }));
}
byId("clear").addEventListener("click", () => {
  change(Object.fromEntries(FILTERS.map((name) => [name, ""])));
  search.focus();
});
search.addEventListener("input", () => change({ q: search.value }));
agentChoice.addEventListener("change", () => change({ agent: agentChoice.value }));
byId("more").addEventListener("click", () => ((drawnCount += ROWS_AT_A_TIME), draw()));
addEventListener("resize", draw); // An opened run spans the columns that are shown.
addEventListener("pagehide", () => remember("history", location.hash));

address.watch((given) => {
  view = given;
  draw();
  document.querySelector("tr.more")?.previousSibling.scrollIntoView({ block: "center" });
});
keepUp(draw);
