// The history's table of runs: each run's line, its search hits, and what a click opens below it.

const RECORD_TITLES = {
  recorded: "Its calls and tools were recorded",
  pruned: "It was recorded, but its journal has been pruned",
};

/** Return the address of a run's session. `parameters` say what to open there. */
function sessionAddress(run, parameters = { run: run.key }) {
  return `session?${new URLSearchParams({ id: run.session })}#${new URLSearchParams(parameters)}`;
}

function comparisonAddress(one, other) {
  const parameters = new URLSearchParams();
  for (const run of [one, other]) {
    parameters.append("id", run.session);
    parameters.append("run", run.key);
  }
  return `compare?${parameters}`;
}

/** Only the viewer can open a session, and only if the run's line names one. */
function canBeOpened(run) {
  return isLive && Boolean(run.session);
}

/** Draw some runs, in this order. */
function drawRuns(runs) {
  const tableRows = [];
  for (const run of runs) {
    const found = journalSearch.foundIn(run);
    tableRows.push(drawRun(run));
    if (found) tableRows.push(drawHits(run, found));
    if (run.id === view.open) tableRows.push(drawOpenedRun(run));
  }
  fill(byId("run-rows"), tableRows);
}

function drawRun(run) {
  const isOpen = run.id === view.open;
  const opener = button("link", null, formatTime(run.time)); // Its click reaches the table's row.
  opener.setAttribute("aria-expanded", isOpen);
  let agent = run.agent;
  if (canBeOpened(run)) agent = link(sessionAddress(run), run.agent);
  const output = element("td", "output", run.error || run.output);
  output.classList.toggle("bad", Boolean(run.error));
  const labels = run.labels.map((label) => element("span", "run-label", label));
  const marks = [recordMark(run), ...labels, comparisonMark(run)];
  const tableRow = element(
    "tr",
    "summary",
    element("td", "when", opener),
    element("td", "agent", element("span", "name", agent), ...marks),
    element("td", "status", statusBadge(run.status)),
    element("td", "number duration", run.duration),
    element("td", "number cost", run.cost),
    element("td", "input", run.input),
    output,
  );
  tableRow.id = `run-${run.id}`;
  tableRow.onclick = (event) => {
    if (!event.target.closest("a")) changeView({ open: toggled(view.open, run.id) });
  };
  return tableRow;
}

function recordMark(run) {
  if (!run.record) return null;
  const mark = element("span", `record ${run.record}`, run.record);
  mark.title = RECORD_TITLES[run.record];
  return mark;
}

/** While one run is chosen for a comparison, mark it, and offer each other run as the second. */
function comparisonMark(run) {
  const first = runToCompare();
  if (!first || !canBeOpened(run)) return null;
  if (run === first) return element("span", "record first", "chosen");
  const offer = link(comparisonAddress(first, run), "compare");
  offer.className = "offer";
  return offer;
}

/** Return a row of the table that has one cell across all columns. */
function wideRow(className, id, content) {
  const cell = element("td", "", content);
  cell.colSpan = byId("runs").rows[0].cells.length;
  const tableRow = element("tr", className, cell);
  tableRow.id = id;
  return tableRow;
}

/** Draw where a run's journal has the text that is sought. Each hit opens its row. */
function drawHits(run, found) {
  const list = element("div");
  for (const hit of found.hits) {
    const [before, match, after] = hit.line;
    const line = element("code", "", before, element("mark", "", match), after);
    const target = sessionAddress(run, { row: hit.row, q: journalSearch.text });
    list.append(link(target, element("span", "where", hit.where), " ", line));
  }
  if (found.more) {
    const target = sessionAddress(run, { row: found.hits[0].row, q: journalSearch.text });
    list.append(link(target, `and ${formatNumber(found.more)} more`));
  }
  return wideRow("hits", `hits-${run.id}`, list);
}

function drawOpenedRun(run) {
  const texts = [
    { style: "error", label: "Error", text: errorText(run) },
    { style: "", label: "Last steps", text: run.steps },
    { style: "traceback", label: "Traceback", text: run.traceback },
  ];
  const boxes = texts
    .filter(({ text }) => text)
    .map((box) => textBox(box.style, box.label, box.text));
  const facts = [
    ["Input", run.input],
    ["Output", run.output],
    [run.status === "running" ? "Duration so far" : "Duration", run.duration],
    ...run.facts,
  ];
  const knownFacts = factList(facts.filter(([, value]) => value));
  const content = element("div", "", element("p", "ways", ...waysOn(run)), ...boxes, knownFacts);
  return wideRow("more", `more-${run.id}`, content);
}

function errorText(run) {
  if (run.error || !run.failed) return run.error;
  if (run.status === "failed") return "The run failed. This page has only its line.";
  return `The run was ${run.status}. This page has only its line.`;
}

/** Return what leads on from an opened run: links in the viewer, and in a file, a command. */
function waysOn(run) {
  if (canBeOpened(run)) {
    let label = "Open the session";
    if (run.failed) label += " at the cause";
    return [link(sessionAddress(run), label), comparisonButton(run)];
  }
  if (isLive || !run.command) return [];
  const copy = copyButton("Copy the command", () => run.command);
  return ["To open this run: ", element("code", "", run.command), copy];
}

function comparisonButton(run) {
  const first = runToCompare();
  if (!first) return button("", () => changeView({ compare: run.id, open: "" }), "Compare…");
  if (first === run) return null;
  const open = () => location.assign(comparisonAddress(first, run));
  return button("", open, `Compare with ${first.agent} of ${formatTime(first.time)}`);
}
