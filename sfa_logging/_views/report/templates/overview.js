/** The table of runs, its filters and its order. */
const ROWS_AT_A_TIME = 100;
const runs = dataOf("runs-data");
const [search, agentChoice, failures, body] = ["search", "agent", "failures", "run-rows"].map(byId);
const chart = makeChart(runs, applyFilters);
let matches = [];
let drawnCount = 0;

function applyFilters() {
  const wanted = search.value.trim().toLowerCase();
  const failuresOnly = isPressed(failures);
  const found = runs.filter(
    (run) =>
      (run.failed || !failuresOnly) &&
      (!agentChoice.value || run.agent === agentChoice.value) &&
      (!wanted || searchedText(run).includes(wanted)),
  );
  chart.draw(found);
  matches = found.filter(chart.includes);
  const isFiltered = wanted || failuresOnly || agentChoice.value || chart.hasChoice();
  byId("clear").hidden = !isFiltered;
  byId("count").value = `${isFiltered ? `${number(matches.length)} of ` : ""}${number(runs.length)}`;
  body.replaceChildren();
  drawnCount = 0;
  drawMore();
}

function searchedText(run) {
  const texts = [run.agent, run.input, run.output, ...run.facts.map(([, value]) => value)];
  return (run.searched ??= texts.join("\n").toLowerCase());
}

function drawMore() {
  body.append(...matches.slice(drawnCount, (drawnCount += ROWS_AT_A_TIME)).map(drawRun));
  byId("end").hidden = drawnCount >= matches.length;
}

function drawRun(run) {
  const time = formatTime(run.time);
  const opener = element("button", "link", element("span", "year", time.slice(0, 5)), time.slice(5));
  const row = element(
    "tr",
    "summary",
    element("td", "", opener),
    element("td", "", run.agent),
    element("td", "status", element("span", `badge ${run.status}`, run.status)),
    element("td", "number duration", run.duration),
    element("td", "number wide", run.cost),
    element("td", "wide", run.input),
    element("td", "wide", run.output),
  );
  opener.setAttribute("aria-expanded", false);
  row.addEventListener("click", () => {
    const isOpen = opener.getAttribute("aria-expanded") === "true";
    opener.setAttribute("aria-expanded", !isOpen);
    if (isOpen) return row.nextSibling.remove();
    const summaries = [["Input", run.input], ["Output", run.output]].filter(([, text]) => text);
    const cell = element("td", "", factList([...summaries, ...run.facts]));
    cell.colSpan = [...row.cells].filter((shown) => shown.offsetWidth).length;
    row.after(element("tr", "more", cell));
  });
  return row;
}

for (const button of document.querySelectorAll("#runs [data-key]")) {
  button.addEventListener("click", () => {
    const { key } = button.dataset;
    const heading = button.parentElement;
    const firstOrder = typeof runs[0][key] === "string" ? "ascending" : "descending";
    const reversed = { ascending: "descending", descending: "ascending" };
    const order = reversed[heading.getAttribute("aria-sort")] ?? firstOrder;
    document.querySelector("[aria-sort]").removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);
    const sign = order === "ascending" ? 1 : -1;
    runs.sort((a, b) => sign * ((a[key] > b[key]) - (a[key] < b[key])) || b.time - a.time);
    applyFilters();
  });
}

for (const button of document.querySelectorAll("#agents button")) {
  const name = button.textContent;
  agentChoice.add(new Option(name, name));
  button.addEventListener("click", () => {
    agentChoice.value = agentChoice.value === name ? "" : name;
    applyFilters();
  });
}

byId("clear").addEventListener("click", () => {
  search.value = agentChoice.value = "";
  failures.setAttribute("aria-pressed", false);
  chart.clear();
  applyFilters();
  search.focus();
});
search.addEventListener("input", applyFilters);
agentChoice.addEventListener("change", applyFilters);
byId("more").addEventListener("click", drawMore);
onToggle(failures, applyFilters);
applyFilters();
