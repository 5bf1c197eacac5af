// The page of the history. All of it is drawn from `view`, which is also the address.

const POLL_PAUSE = 500; // milliseconds
const TYPING_PAUSE = 250;
const FILTERS = ["q", "agent", "status", "failures", "recorded", "replays", "period"];
const TOGGLES = ["failures", "recorded", "replays"];
// On a narrow screen the agents come below the runs, and should not be far.
const RUNS_AT_A_TIME = matchMedia("(max-width: 1100px)").matches ? 25 : 100;
const searchBox = byId("search");

/** The filters, `sort` and `agentSort`, and the ids of the runs to `open` and to `compare`. */
let view = {};
let drawnCount = RUNS_AT_A_TIME;

function compare(one, other) {
  if (one < other) return -1;
  if (one > other) return 1;
  return 0;
}

/** The buttons that sort one table. `view` has the column's key, after "-" if descending. */
class TableSorter {
  #buttons;
  #viewName;
  #defaultKey;

  constructor(tableId, viewName, defaultKey) {
    this.#buttons = [...byId(tableId).querySelectorAll("[data-key]")];
    this.#viewName = viewName;
    this.#defaultKey = defaultKey;
    for (const each of this.#buttons) each.addEventListener("click", () => this.#onClick(each));
  }

  /** Return the `key` to sort by, and the `sign`: 1 for ascending and -1 for descending. */
  order() {
    const text = view[this.#viewName] ?? "";
    const key = text.replace("-", "");
    const isKnown = this.#buttons.some((each) => each.dataset.key === key);
    if (!isKnown) return { key: this.#defaultKey, sign: -1 };
    if (text.startsWith("-")) return { key, sign: -1 };
    return { key, sign: 1 };
  }

  draw() {
    const order = this.order();
    for (const each of this.#buttons) {
      each.parentElement.ariaSort = null;
      if (each.dataset.key === order.key) {
        each.parentElement.ariaSort = order.sign > 0 ? "ascending" : "descending";
      }
    }
  }

  /** Names begin in ascending order, and figures with the largest. A second click turns that. */
  #onClick(clicked) {
    const key = clicked.dataset.key;
    const order = this.order();
    let isAscending = "isName" in clicked.dataset;
    if (order.key === key) isAscending = order.sign < 0;
    changeView({ [this.#viewName]: isAscending ? key : `-${key}` });
  }
}

/** In the viewer, has the server search the recorded runs' journals, as `sfa-log grep` does. */
class JournalSearch {
  /** The text that the results are for. */
  text = "";
  /** Why the last search failed; null if it did not. */
  error = null;
  #found = { runs: {}, isCut: false };
  #isBusy = false;

  get isPending() {
    return isLive && this.text !== soughtText();
  }

  get isCut() {
    return !this.isPending && this.#found.isCut;
  }

  /** Return a run's first `hits`, and how many `more` it has; null if it has none. */
  foundIn(run) {
    if (this.isPending) return null;
    return this.#found.runs[run.key] ?? null;
  }

  /** Count the runs that were found, but that the page does not have. */
  countUnlisted() {
    if (this.isPending) return 0;
    const listedKeys = new Set(page.rows.map((run) => run.key));
    return Object.keys(this.#found.runs).filter((key) => !listedKeys.has(key)).length;
  }

  /** Search for the text of the view. One search runs at a time, and the latest text comes next. */
  async run() {
    if (!isLive || this.#isBusy) return;
    this.#isBusy = true;
    do {
      const text = soughtText();
      await this.#fetch(text);
      this.text = text;
    } while (this.isPending);
    this.#isBusy = false;
    draw();
  }

  async #fetch(text) {
    let found = { runs: {}, isCut: false };
    this.error = null;
    try {
      if (text) found = await ask("search", [["text", text]]);
    } catch (error) {
      this.error = error;
    }
    this.#found = found;
  }
}

const runSorter = new TableSorter("runs", "sort", "time");
const agentSorter = new TableSorter("agents", "agentSort", "runs");
const journalSearch = new JournalSearch();

function soughtText() {
  return (view.q ?? "").trim();
}

/** Return the start and the end of the period that is chosen in the chart, or null. */
function chosenPeriod() {
  if (!view.period) return null;
  const period = view.period.split("_").map(Number);
  const isValid =
    period.length === 2 && period.every((time) => new Date(time * 1000).getTime() >= 0);
  if (!isValid) return null;
  return period;
}

function isInPeriod(run, period) {
  return !period || (period[0] <= run.time && run.time < period[1]);
}

/** Return the run that has been chosen as the first of two to compare, if there is one. */
function runToCompare() {
  if (!isLive || !view.compare) return undefined;
  return page.rows.find((run) => run.id === view.compare);
}

function lineHasText(run, lowerCaseText) {
  const facts = run.facts.map(([, value]) => value);
  const texts = [run.agent, run.input, run.output, run.error ?? "", ...run.labels, ...facts];
  return texts.some((text) => text.toLowerCase().includes(lowerCaseText));
}

/** Apply every filter but the period, which the chart shows in its own way. */
function passesFilters(run) {
  if (view.failures && !run.failed) return false;
  if (view.recorded && run.record !== "recorded") return false;
  if (view.agent && run.agent !== view.agent) return false;
  if (view.status && run.status !== view.status) return false;
  if (!soughtText() || journalSearch.foundIn(run)) return true;
  return lineHasText(run, soughtText().toLowerCase());
}

function changeView(changes) {
  view = { ...view, ...changes };
  const keepsThePlace = ["open", "compare", "agentSort"].some((name) => name in changes);
  if (!keepsThePlace) drawnCount = RUNS_AT_A_TIME;
  showStatus("");
  address.write(view);
  draw();
}

function draw() {
  const ofThisKind = page.rows.filter((run) => run.replay === Boolean(view.replays));
  const period = chosenPeriod();
  const inAnyPeriod = ofThisKind.filter(passesFilters);
  const matching = inAnyPeriod.filter((run) => isInPeriod(run, period));
  const countedRuns = page.rows.filter((run) => !run.replay && run.status !== "running");
  const periods = new Periods(page.rows);

  drawChart(periods, inAnyPeriod, period, (chosen) => changeView({ period: chosen?.join("_") }));
  byId("running-legend").hidden = !inAnyPeriod.some((run) => run.status === "running");
  drawAgents(countedRuns.filter((run) => isInPeriod(run, period)));
  byId("agents-note").value = agentsNote(periods, period);
  drawFailingAgents(periods, countedRuns);
  drawSortedRuns(matching);
  drawControls(matching.length, ofThisKind.length);
  drawSearchNote();
  drawComparisonBar();
  runSorter.draw();
  agentSorter.draw();
}

/** Say which runs the table of agents counts. Of the list's filters, only the period applies. */
function agentsNote(periods, period) {
  const parts = [];
  if (period) parts.push(period.map((time) => periods.label(time)).join(" to "));
  const hasOtherFilter = FILTERS.some((name) => name !== "period" && view[name]);
  if (hasOtherFilter) parts.push("without the list's filters");
  return parts.join(", ");
}

function drawSortedRuns(runs) {
  const { key, sign } = runSorter.order();
  const sorted = runs.toSorted((a, b) => sign * compare(a[key], b[key]) || b.time - a.time);
  drawnCount = Math.max(drawnCount, sorted.findIndex((run) => run.id === view.open) + 1);
  drawRuns(sorted.slice(0, drawnCount));
}

/** Fill a drop-down list with the values that the runs have, and choose the view's. */
function drawChoice(name, labelOfAll) {
  const values = new Set(page.rows.map((run) => run[name]));
  if (view[name]) values.add(view[name]);
  const options = [...values].sort().map((value) => new Option(value, value));
  fill(byId(name), [new Option(labelOfAll, ""), ...options]);
  byId(name).value = view[name] ?? "";
}

function drawControls(matchingCount, totalCount) {
  drawChoice("agent", "All agents");
  drawChoice("status", "Any status");
  if (searchBox.value !== (view.q ?? "")) searchBox.value = view.q ?? "";
  for (const name of TOGGLES) setPressed(byId(name), Boolean(view[name]));
  byId("replays").hidden = !view.replays && !page.rows.some((run) => run.replay);
  byId("recorded").hidden = !view.recorded && !page.rows.some((run) => run.record);
  const isFiltered = FILTERS.some((name) => view[name]);
  let count = formatNumber(totalCount);
  if (isFiltered) count = `${formatNumber(matchingCount)} of ${count}`;
  if (journalSearch.isPending) count = "Searching…";
  byId("count").value = count;
  byId("clear").hidden = !isFiltered;
  byId("end").hidden = drawnCount >= matchingCount;
  byId("none").hidden = matchingCount > 0 || journalSearch.isPending;
}

/** Return a sentence on what the search could not cover; "" if it covered everything. */
function searchNote() {
  if (!soughtText() || journalSearch.isPending) return "";
  const seeGrep = "`sfa-log grep` searches all that was recorded.";
  if (!isLive && page.rows.some((run) => run.record === "recorded")) {
    return `This file has only the runs' lines, so only those were searched. ${seeGrep}`;
  }
  if (journalSearch.error)
    return `Only the runs' lines were searched: ${journalSearch.error.message}`;
  if (view.replays) return "Of replays, only the lines are searched.";
  if (journalSearch.isCut) return `The search of the journals stopped at many matches. ${seeGrep}`;
  const unlisted = journalSearch.countUnlisted();
  if (unlisted)
    return `Found in ${counted(unlisted, "run")} that this list does not have. ${seeGrep}`;
  return "";
}

function drawSearchNote() {
  byId("search-note").textContent = searchNote();
  byId("search-note").hidden = !searchNote();
}

function drawComparisonBar() {
  const first = runToCompare();
  byId("comparing").hidden = !first;
  if (first) byId("first-run").textContent = `${first.agent} of ${formatTime(first.time)}`;
}

/** Keep the view, and the place in the list, for when the user comes back from a session. */
function rememberPlace() {
  const tableRows = [...document.querySelectorAll("tr.summary")];
  const topRow = tableRows.find((tableRow) => tableRow.getBoundingClientRect().top >= 0);
  const place = { drawnCount, id: topRow?.id, top: topRow?.getBoundingClientRect().top };
  remember("history", location.hash);
  if (scrollY) remember("place", JSON.stringify(place));
  else remember("place", "");
}

/** Go back to the place in the list, by its run, since new runs may have come above it. */
function restorePlace() {
  if (!remembered("place") || remembered("history") !== location.hash) return;
  const place = JSON.parse(remembered("place"));
  drawnCount = place.drawnCount + RUNS_AT_A_TIME;
  draw();
  const topRow = byId(place.id);
  if (topRow) scrollBy(0, topRow.getBoundingClientRect().top - place.top);
}

async function applyAddress(given) {
  view = given;
  draw();
  if (journalSearch.isPending) await journalSearch.run();
  document.querySelector("tr.more")?.previousSibling.scrollIntoView({ block: "center" });
  if (view.open && !page.rows.some((run) => run.id === view.open)) {
    showStatus("The address names a run that this page does not have.");
  }
  restorePlace();
}

async function takeNewerPage() {
  draw();
  if (soughtText()) await journalSearch.run();
}

function listenToControls() {
  let typingTimer;
  searchBox.addEventListener("input", () => {
    changeView({ q: searchBox.value });
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => journalSearch.run(), TYPING_PAUSE);
  });
  for (const name of TOGGLES) {
    byId(name).addEventListener("click", () => changeView({ [name]: !view[name] }));
  }
  for (const name of ["agent", "status"]) {
    byId(name).addEventListener("change", () => changeView({ [name]: byId(name).value }));
  }
  byId("clear").addEventListener("click", () => {
    changeView(Object.fromEntries(FILTERS.map((name) => [name, ""])));
    journalSearch.run();
    searchBox.focus();
  });
  byId("more").addEventListener("click", () => {
    drawnCount += RUNS_AT_A_TIME;
    draw();
  });
  byId("stop-comparing").addEventListener("click", () => changeView({ compare: "" }));
  addEventListener("pagehide", rememberPlace);
}

if (isLive) history.scrollRestoration = "manual"; // The browser would go by pixels.
listenToControls();
address.watch(applyAddress);
keepUp(takeNewerPage, POLL_PAUSE);
