// The page of a session. This joins its parts: the controls, the keyboard and the address.

const POLL_PAUSE = 250; // milliseconds
const searchBox = byId("search");
const failuresToggle = byId("failures");
const orderChoice = byId("order");
const isFramed = window !== top;
const narrowScreen = matchMedia("(max-width: 900px)");

const ruler = new Ruler(afterZoom);
const timeline = new Timeline(ruler, openRow);
const details = new DetailsPane({ close: closeDetails, stepHit });
const otherTabs = [
  new TokensTab(rowLink, (key) => chooseRow(timeline.rowWithKey(key))),
  new FilesTab(rowLink),
];

let search = null; // a `RowSearch`, while the search box has a text
let currentHit = null;
let chosenConversation = ""; // a `conversationId`, while only that conversation is listed
let chosenTab = ""; // the name of one of `otherTabs`, or "" for the timeline
let awaitedView = null; // a view whose row the page does not have, or not yet
let isSheetInHistory = Boolean(history.state?.isSheet);
const drawnProgress = new Map(); // how far each of `otherTabs` had come when it was drawn

/** On a narrow screen, the details are a sheet that covers the rest of the page. */
function detailsAreASheet() {
  return narrowScreen.matches && !isFramed;
}

// Filters and the search

function conversationId(runKey, number) {
  return `${runKey}_${number}`;
}

function passesFilters(row) {
  if (isPressed(failuresToggle) && !row.failed) return false;
  if (chosenConversation) {
    if (conversationId(row.owner.key, row.conversation) !== chosenConversation) return false;
  }
  if (search) return search.hitsIn(row).length > 0;
  if (!orderChoice.value) return true;
  // A ranking leaves out the rows that only add up others.
  const isSum = row.hasChildren && row.kind !== "llm" && row.kind !== "tool";
  return row[orderChoice.value] > 0 && !isSum;
}

/** Return the rows that pass the filters; null if the search has been changed meanwhile. */
async function findMatchingRows() {
  const started = search;
  if (started) await contents.load(timeline.rows);
  if (started !== search) return null;
  search?.run(timeline.rows);
  return timeline.rows.filter(passesFilters);
}

/** Apply the controls, and go to the row `wanted`, or else to the first match. */
async function applyFilters(wanted) {
  const text = searchBox.value.trim();
  search = null;
  if (text) search = new RowSearch(text);
  currentHit = null;
  if (search) byId("count").value = "Searching…";
  const matching = await findMatchingRows();
  if (!matching) return;
  timeline.unfoldAndScrollToTop();
  timeline.setFilter(matching, orderChoice.value);
  search?.listHitsOf(timeline.matchingRows());
  drawConversations();
  drawCounts();
  if (wanted === null) return; // The address names no row of this page.
  const [firstMatch] = timeline.matchingRows();
  const staysChosen = !search && !orderChoice.value && timeline.matches(timeline.current);
  if (wanted) chooseRow(wanted);
  else if (staysChosen) chooseRow(timeline.current);
  else if (firstMatch && search && !detailsAreASheet()) openRow(firstMatch);
  else if (firstMatch) chooseRow(firstMatch);
  else writeAddress();
}

function drawCounts() {
  const isFiltered = search || chosenConversation || orderChoice.value || isPressed(failuresToggle);
  let rowCount = counted(timeline.rows.length, "row");
  if (isFiltered) rowCount = `${formatNumber(timeline.matchingRows().length)} of ${rowCount}`;
  byId("count").value = rowCount;

  const hits = search?.hits ?? [];
  let position = "–";
  if (hits.includes(currentHit)) position = formatNumber(hits.indexOf(currentHit) + 1);
  let total = formatNumber(hits.length);
  if (search?.isCut) total += "+";
  byId("stepper").hidden = !hits.length;
  byId("position").value = `${position} of ${total}`;

  const isPartial = search && contents.error && !timeline.rows.every((row) => contents.has(row));
  byId("search-problem").hidden = !isPartial;
  if (isPartial) {
    const advice = "Only names, and the rows that were opened before, were searched";
    byId("search-problem").textContent = `${advice}: ${contents.error.message}`;
  }
}

/** Go to the next (1) or the previous (-1) match, round at the ends. */
function stepHit(step) {
  const hits = search?.hits ?? [];
  if (!hits.length) return;
  let index = hits.indexOf(currentHit);
  if (index < 0 && step < 0) index = 0;
  // A match that is chosen but not yet in view, as on a phone, is shown before the one after it.
  if (index < 0 || details.isOpen) index += step;
  const hit = hits.at(index % hits.length);
  openRow(hit.row, hit);
}

function drawConversations() {
  const hasSeveralRuns = timeline.rows.some((row) => row.kind === "run" && row.index > 0);
  const chips = page.conversations.map((conversation) => {
    const id = conversationId(conversation.run, conversation.conversation);
    const toggle = () => {
      chosenConversation = toggled(chosenConversation, id);
      applyFilters();
    };
    const agent = hasSeveralRuns && timeline.rowWithKey(conversation.run)?.name;
    const figures = [counted(conversation.calls, "call"), conversation.cost];
    const chip = button(
      "",
      toggle,
      agent && element("span", "tag", agent),
      element("span", "tag", `[${conversation.conversation}]`),
      element("span", "task", conversation.label),
      element("b", "", figures.filter(Boolean).join(", ")),
    );
    chip.title = conversation.label;
    setPressed(chip, id === chosenConversation);
    return chip;
  });
  byId("conversations").hidden = !chips.length;
  fill(byId("conversations"), chips);
}

// The chosen row and its details

/** Choose a row, at one of a search's hits or else at its first. Open details follow it. */
function chooseRow(row, hit) {
  if (!row) return;
  showStatus("");
  awaitedView = null;
  currentHit = hit ?? search?.hitsIn(row)[0] ?? null;
  timeline.choose(row);
  if (search) drawCounts();
  if (details.isOpen) details.show(row, search, currentHit);
  writeAddress();
}

/** Choose a row, and open its details. */
function openRow(row, hit) {
  if (!row) return;
  if (detailsAreASheet() && !details.isOpen) {
    // The sheet looks like a page, so the browser's Back must close it.
    history.pushState({ isSheet: true }, "");
    isSheetInHistory = true;
  }
  details.element.hidden = false;
  chooseRow(row, hit);
}

function closeDetails() {
  if (isSheetInHistory) history.back();
  else hideDetails();
}

function hideDetails() {
  details.hide();
  byId("tree").focus();
  writeAddress();
}

/** Return a button that opens a row, or only its text if the page does not have that row. */
function rowLink(key, text) {
  if (!timeline.rowWithKey(key)) return element("span", "", text);
  return button("link row-link", () => openRow(timeline.rowWithKey(key)), text);
}

function afterZoom() {
  timeline.draw();
  writeAddress();
}

// The tabs

async function drawTabs() {
  const isOffered = { tokens: page.hasJournals, files: page.hasFiles };
  if (!isOffered[chosenTab]) chosenTab = "";
  byId("tabs").hidden = !isOffered.tokens && !isOffered.files;
  byId("file-count").textContent = page.fileCount;
  for (const tabButton of byId("tabs").children) {
    const name = tabButton.dataset.tab;
    tabButton.hidden = name !== "" && !isOffered[name];
    setPressed(tabButton, name === chosenTab);
  }
  byId("timeline-tab").hidden = chosenTab !== "";
  for (const tab of otherTabs) tab.element.hidden = tab.name !== chosenTab;
  const shown = otherTabs.find((tab) => tab.name === chosenTab);
  if (shown) await bringUpToDate(shown);
}

async function bringUpToDate(tab) {
  const progress = tab.progress();
  if (drawnProgress.get(tab) === progress) return;
  if (!drawnProgress.has(tab)) fill(tab.element, [remark("Reading the journals…")]);
  let data;
  try {
    data = await tabData(tab.name);
  } catch (error) {
    drawnProgress.delete(tab);
    fill(tab.element, [element("p", "notice", `This cannot be loaded: ${error.message}`)]);
    return;
  }
  drawnProgress.set(tab, progress);
  tab.draw(data);
}

function chooseTab(name) {
  chosenTab = name;
  drawTabs();
  if (!chosenTab) timeline.choose(timeline.current); // A hidden list cannot be scrolled.
  writeAddress();
}

// The address, and newer data

function writeAddress() {
  address.write({
    row: timeline.current?.key,
    q: searchBox.value,
    failures: isPressed(failuresToggle),
    order: orderChoice.value,
    conversation: chosenConversation,
    zoom: ruler.zoomText(),
    tab: chosenTab,
    closed: !details.isOpen,
  });
}

/** Return the row that a view names; null if there is no such row; undefined if it names none. */
function rowNamedBy(view) {
  if (view.row) return timeline.rowWithKey(view.row) ?? null;
  const runKey = view.run || query.get("run");
  if (runKey) {
    const run = timeline.rowWithKey(runKey) ?? null;
    return timeline.rowWithKey(run?.cause) ?? run; // A failed run opens on the cause.
  }
  if (view.q || view.order) return undefined;
  return timeline.rowWithKey(page.first);
}

function applyAddress(view) {
  searchBox.value = view.q ?? "";
  orderChoice.value = view.order ?? "";
  setPressed(failuresToggle, Boolean(view.failures));
  chosenConversation = view.conversation ?? "";
  chosenTab = view.tab ?? "";
  ruler.restoreZoom(view.zoom);
  drawTabs();
  const wanted = rowNamedBy(view);
  const wouldCoverUnasked = detailsAreASheet() && !view.row && !view.run;
  details.element.hidden = !wanted || Boolean(view.closed) || wouldCoverUnasked;
  if (wanted === null) {
    awaitedView = view;
    timeline.choose(null);
    showStatus("The address names a row that this page does not have. It may have been pruned.");
  }
  applyFilters(wanted);
}

async function takeNewerPage() {
  const hadChosenRow = Boolean(timeline.current);
  timeline.setRows(page.rows);
  ruler.setSessionLength(page.length);
  if (awaitedView && rowNamedBy(awaitedView)) {
    applyAddress(awaitedView);
    return;
  }
  if (hadChosenRow && !timeline.current) {
    details.hide();
    showStatus("The row that was chosen is gone, since its run has been pruned.");
  }
  const oldHit = currentHit;
  const matching = await findMatchingRows();
  if (!matching) return; // The newer search takes the newer rows in.
  timeline.updateFilter(matching);
  search?.listHitsOf(timeline.matchingRows());
  if (search && timeline.current && currentHit === oldHit) {
    const isSameHit = (hit) => hit.place === oldHit?.place && hit.offset === oldHit.offset;
    currentHit = search.hitsIn(timeline.current).find(isSameHit) ?? null;
  }
  drawConversations();
  drawCounts();
  await drawTabs();
  if (details.isOpen && timeline.current) await details.show(timeline.current, search, currentHit);
}

// The keyboard

function move(steps) {
  chooseRow(timeline.rowAfterSteps(steps));
}

function unfoldOrGoIn() {
  const row = timeline.current;
  if (row && timeline.isFolded(row)) timeline.toggleFold(row);
  else if (row?.hasChildren) move(1);
}

function foldOrGoOut() {
  const row = timeline.current;
  if (!row || orderChoice.value) return;
  if (timeline.canFold(row) && !timeline.isFolded(row)) timeline.toggleFold(row);
  else chooseRow(row.parent);
}

function openAndFocusDetails() {
  openRow(timeline.current);
  details.element.focus();
}

function zoomToChosenRow() {
  if (timeline.current) ruler.toggleZoom(timeline.current);
}

const TREE_KEYS = {
  ArrowDown: () => move(1),
  ArrowUp: () => move(-1),
  PageDown: () => move(timeline.rowsPerPage),
  PageUp: () => move(-timeline.rowsPerPage),
  Home: () => move(-Infinity),
  End: () => move(Infinity),
  ArrowRight: unfoldOrGoIn,
  ArrowLeft: foldOrGoOut,
  Enter: openAndFocusDetails,
};
const PAGE_KEYS = {
  n: () => openRow(timeline.nextFailure()),
  z: zoomToChosenRow,
  "]": () => stepHit(1),
  "[": () => stepHit(-1),
  Escape: closeDetails,
};

function onKeyDown(event) {
  if (event.target === searchBox && (event.key === "Enter" || event.key === "ArrowDown")) {
    event.preventDefault();
    byId("tree").focus();
    if (timeline.matches(timeline.current)) openRow(timeline.current, currentHit);
    return;
  }
  let action = PAGE_KEYS[event.key];
  if (event.target === byId("tree")) action ??= TREE_KEYS[event.key];
  if (action && isShortcut(event)) {
    event.preventDefault();
    action();
  }
}

// Setting up

function listenToControls() {
  document.addEventListener("keydown", onKeyDown);
  searchBox.addEventListener("input", () => applyFilters());
  orderChoice.addEventListener("change", () => applyFilters());
  byId("next-hit").addEventListener("click", () => stepHit(1));
  byId("previous-hit").addEventListener("click", () => stepHit(-1));
  failuresToggle.addEventListener("click", () => {
    setPressed(failuresToggle, !isPressed(failuresToggle));
    applyFilters();
  });
  for (const heading of document.querySelectorAll("[data-order]")) {
    heading.addEventListener("click", () => {
      orderChoice.value = toggled(orderChoice.value, heading.dataset.order);
      applyFilters();
    });
  }
  for (const tabButton of byId("tabs").children) {
    tabButton.addEventListener("click", () => chooseTab(tabButton.dataset.tab));
  }
  // The header is all that shows around the sheet.
  document.querySelector("header").addEventListener("click", (event) => {
    if (detailsAreASheet() && details.isOpen && !event.target.closest("a")) closeDetails();
  });
  addEventListener("popstate", () => {
    const hasLeftTheSheet = isSheetInHistory && !history.state?.isSheet;
    isSheetInHistory = Boolean(history.state?.isSheet);
    if (hasLeftTheSheet) hideDetails();
  });
  const resizing = new ResizeObserver(() => {
    ruler.draw();
    timeline.draw();
  });
  resizing.observe(byId("tree"));
  makeResizable(details.element, byId("splitter"));
}

document.body.classList.toggle("framed", isFramed);
listenToControls();
timeline.setRows(page.rows);
ruler.setSessionLength(page.length);
address.watch(applyAddress);
if (!isFramed) byId("tree").focus();
keepUp(takeNewerPage, POLL_PAUSE);
