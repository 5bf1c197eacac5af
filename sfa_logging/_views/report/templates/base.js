// What all pages share: their data, their address, the viewer's server, the heading and the theme.

function embeddedData(id) {
  return JSON.parse(byId(id).textContent);
}

/** The data that Python made for this page. In the viewer, `keepUp` replaces it with newer data. */
let page = embeddedData("page-data");
/** True in the viewer, and false in a file. */
const isLive = "version" in page;
/** The part of the address after `?`, which names the session or the runs. */
const query = new URLSearchParams(location.search);

/** Whether a key is meant for the page, and not for the browser or a field. */
function isShortcut(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  return !hasModifier && !event.target.matches("input, select");
}

/** Keeps the view, an object of short values, in the part of the address after `#`. */
class ViewAddress {
  #wantedHash = location.hash;
  #isKeyHeld = false;

  constructor() {
    // Browsers ignore a page that changes its address too often, as a held arrow key would.
    addEventListener("keydown", (event) => (this.#isKeyHeld = event.repeat), { capture: true });
    addEventListener("keyup", () => {
      if (!this.#isKeyHeld) return;
      this.#isKeyHeld = false;
      this.#flush();
    });
  }

  /** Call `apply` with the view, now and whenever the user changes the address. */
  watch(apply) {
    const applyNow = () => {
      this.#wantedHash = location.hash;
      apply(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
    };
    addEventListener("hashchange", () => {
      if (location.hash !== this.#wantedHash) applyNow();
    });
    applyNow();
  }

  /** Put a view into the address, without its empty values. */
  write(view) {
    const given = Object.entries(view).filter(([, value]) => value);
    this.#wantedHash = "";
    if (given.length) this.#wantedHash = `#${new URLSearchParams(given)}`;
    this.#flush();
  }

  #flush() {
    if (this.#isKeyHeld || this.#wantedHash === location.hash) return;
    const [withoutHash] = location.href.split("#");
    history.replaceState(history.state, "", withoutHash + this.#wantedHash);
  }
}

const address = new ViewAddress();

/** Ask the viewer's server about what this page shows. Null stands for nothing new. */
async function ask(path, parameters = []) {
  let response;
  let body;
  try {
    response = await fetch(`${path}?${new URLSearchParams([...query, ...parameters])}`);
    body = await response.text();
  } catch {
    throw new Error("sfa-log view has ended.");
  }
  if (!response.ok) throw new Error(body);
  if (response.status === 204) return null;
  return JSON.parse(body);
}

/** Say why the page is no longer live, or with null, that it is again. */
function showOffline(error) {
  const notice = byId("offline");
  notice.hidden = !error;
  if (error) notice.textContent = `Not live: ${error.message}`;
}

/** Tell the user something about the view until they go on; with "", take that away. */
function showStatus(text) {
  byId("status-notice").hidden = !text;
  byId("status-notice").textContent = text;
}

/**
 * In the viewer, poll for newer data. Whenever `page` has changed, call `update` with the older
 * page. Between two polls there are at least `shortestPause` milliseconds.
 */
async function keepUp(update, shortestPause) {
  const PAUSE_AFTER_ERROR = 2000;
  let pause = shortestPause;
  while (isLive) {
    await new Promise((resume) => setTimeout(resume, pause));
    if (document.hidden) continue;
    const started = performance.now();
    let newer;
    try {
      newer = await ask("", [["after", page.version]]);
    } catch (error) {
      showOffline(error);
      pause = PAUSE_AFTER_ERROR;
      continue;
    }
    showOffline(null);
    if (newer) {
      const older = page;
      page = newer;
      if (page.rows) page.rows = withKnownRows(page.rows, older.rows);
      drawHeading();
      await update(older);
    }
    // Rest for as long as the work took, so that a large page leaves the processor half free.
    pause = Math.max(shortestPause, performance.now() - started);
  }
}

/** A poll brings only the rows that have changed, and `[start, end]` for a slice of the others. */
function withKnownRows(pieces, knownRows) {
  return pieces.flatMap((piece) => (Array.isArray(piece) ? knownRows.slice(...piece) : piece));
}

function drawHeading() {
  const subtitle = element("p", "", page.subtitle, page.code && element("code", "", page.code));
  const badge = page.status && statusBadge(page.status);
  const parts = [element("div", "heading", element("h1", "", page.title), badge, subtitle)];
  if (page.tiles.length) {
    parts.push(element("dl", "tiles", ...page.tiles.map((texts) => tile(...texts))));
  }
  for (const text of [...page.notices, ...(page.gaps ?? [])]) {
    const notice = element("p", "notice", text);
    notice.role = "note";
    parts.push(notice);
  }
  fill(byId("heading"), parts);
}

/** Keep a text for the viewer's other pages in this tab. A file keeps nothing. */
function remember(name, text) {
  if (isLive) sessionStorage.setItem(name, text);
}

function remembered(name) {
  if (!isLive) return "";
  return sessionStorage.getItem(name) ?? "";
}

function applyRememberedTheme() {
  document.documentElement.style.colorScheme = remembered("theme");
}

function switchTheme() {
  const style = document.documentElement.style;
  let isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  if (style.colorScheme) isDark = style.colorScheme === "dark";
  style.colorScheme = isDark ? "light" : "dark";
  remember("theme", style.colorScheme);
}

applyRememberedTheme();
addEventListener("storage", applyRememberedTheme); // The page around a frame has switched it.
byId("theme").addEventListener("click", switchTheme);
if (byId("back")) byId("back").href = `./${remembered("history")}`;
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && isShortcut(event)) {
    event.preventDefault();
    byId("search")?.select();
  }
});
drawHeading();
