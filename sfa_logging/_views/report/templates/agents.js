// The history's table of agents, with the figures of `sfa-log stats`, and its list of who fails.

/** Word a cost as Python's `format_cost` does. */
function formatCost(dollars) {
  if (dollars > 0 && dollars < 0.0001) return `$${dollars.toFixed(6)}`;
  if (dollars < 10) return `$${dollars.toFixed(4)}`;
  const digits = { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return `$${dollars.toLocaleString("en-US", digits)}`;
}

/** Add up one total of some runs' usage; null if no run has it. */
function sumOfUsage(runs, name) {
  const known = runs.filter((run) => name in run.usage);
  if (!known.length) return null;
  return known.reduce((sum, run) => sum + run.usage[name], 0);
}

/** Mark a sum with "~" if it has estimates, and with "+" if it leaves some calls out. */
function markedSum(text, runs, leavesOut) {
  let marked = text;
  if (sumOfUsage(runs, "estimatedCalls")) marked = `~${marked}`;
  if (leavesOut) marked += "+";
  return marked;
}

function costFigure(runs) {
  const dollars = sumOfUsage(runs, "costUsd");
  const unpriced = sumOfUsage(runs, "unpricedCalls");
  if (dollars !== null)
    return { value: dollars, text: markedSum(formatCost(dollars), runs, unpriced) };
  if (unpriced) return { value: -1, text: "unknown" };
  return { value: -1, text: "" };
}

function tokensFigure(runs) {
  const input = sumOfUsage(runs, "inputTokens");
  const output = sumOfUsage(runs, "outputTokens");
  if (input === null && output === null) return { value: -1, text: "" };
  const hasUncountedCalls = (run) => {
    const hasCounts = "inputTokens" in run.usage && "outputTokens" in run.usage;
    if (hasCounts) return run.usage.uncountedCalls;
    return run.usage.unpricedCalls;
  };
  const tokens = (input ?? 0) + (output ?? 0);
  return {
    value: tokens,
    text: markedSum(formatNumber(tokens), runs, runs.some(hasUncountedCalls)),
  };
}

/** Return the shortest duration that a share of the runs stay within. */
function percentileFigure(shortestFirst, percentage) {
  const run = shortestFirst[Math.ceil((percentage * shortestFirst.length) / 100) - 1];
  // It could be longer, had a run that took no longer than this not been killed.
  const isLowerBound = shortestFirst.some(
    (other) => other.status === "killed" && other.ms <= run.ms,
  );
  let text = run.duration;
  if (isLowerBound && !text.startsWith(">")) text = `>${text}`;
  return { value: run.ms, text };
}

/** Return each column's figure for one agent, as a `value` to sort by and a `text`. */
function agentFigures(name, runs) {
  const failures = runs.filter((run) => run.failed).length;
  const shortestFirst = runs.toSorted((a, b) => a.ms - b.ms);
  return {
    name: { value: name, text: name },
    runs: { value: runs.length, text: formatNumber(runs.length) },
    failed: { value: failures, text: formatNumber(failures) },
    p50: percentileFigure(shortestFirst, 50),
    p95: percentileFigure(shortestFirst, 95),
    tokens: tokensFigure(runs),
    cost: costFigure(runs),
  };
}

function agentButton(name) {
  return button("link", () => changeView({ agent: toggled(view.agent, name) }), name);
}

/** Draw the figures of some runs, which have ended and are no replays, by agent. */
function drawAgents(runs) {
  const runsByAgent = Map.groupBy(runs, (run) => run.agent);
  const agents = [...runsByAgent].map(([name, itsRuns]) => agentFigures(name, itsRuns));
  const order = agentSorter.order();
  agents.sort(
    (a, b) =>
      order.sign * compare(a[order.key].value, b[order.key].value) ||
      compare(a.name.value, b.name.value),
  );
  fill(byId("agent-rows"), agents.map(drawAgent));
  byId("no-agents").hidden = agents.length > 0;
}

function drawAgent(figures) {
  const name = element("th", "", agentButton(figures.name.text));
  name.scope = "row";
  const failed = element("td", "number", figures.failed.text);
  failed.classList.toggle("bad", figures.failed.value > 0);
  return element(
    "tr",
    "",
    name,
    element("td", "number", figures.runs.text),
    failed,
    element("td", "number", figures.p50.text),
    element("td", "number roomy", figures.p95.text),
    element("td", "number roomy", figures.tokens.text),
    element("td", "number", figures.cost.text),
  );
}

/** List the agents that have failed, each with a strip of when. */
function drawFailingAgents(periods, runs) {
  const runsByAgent = Map.groupBy(runs, (run) => run.agent);
  const items = page.failing.map((agent) => {
    const trend = element("span", "", agent.text);
    trend.classList.toggle("began", agent.began);
    const summary = element("p", "", agentButton(agent.name), " ", trend);
    return element("li", "", summary, drawStrip(periods, runsByAgent.get(agent.name)));
  });
  fill(byId("failing-rows"), items);
  fill(byId("failing-axis"), periods.axisLabels());
  byId("failing").hidden = !items.length;
}
