// The rows' details, and the data of the other tabs. A file holds them; the viewer asks for them.

const MOST_ROWS_BY_NAME = 100; // Past this, the viewer asks for all rows' details at once.

let parsedFileData = null;

/** Return what a file holds beside its rows. It is large, so it is parsed when first needed. */
function fileData() {
  parsedFileData ??= embeddedData("details-data");
  return parsedFileData;
}

/** Return the data of the tab `tokens` or `files`. */
async function tabData(name) {
  if (isLive) return ask(name);
  return fileData()[name];
}

/** Return a text that changes whenever a row's details may have changed. */
function progressOf(row) {
  // A running call gains nothing before its end, while any other running row may log more.
  if (row.kind === "llm") return `${row.status} ${row.files}`;
  return `${row.status} ${row.length} ${row.files} ${row.isRecorded}`;
}

class RowContents {
  /** Why the last rows that were asked for could not be loaded; null if they could. */
  error = null;
  #loaded = new Map(); // by the rows' keys
  #loading = Promise.resolve();

  /** Load some rows' details. Loads wait for each other, so that nothing is fetched twice. */
  load(rows) {
    this.#loading = this.#loading.then(() => this.#loadMissing(rows));
    return this.#loading;
  }

  has(row) {
    return this.#loaded.has(row.key);
  }

  /** Return a row's `facts`, its `sections` of blocks, and functions that give its `raw` JSON. */
  of(row) {
    if (!this.has(row)) return { facts: [], sections: [], raw: [] };
    const { facts, sections, raw = [], pool } = this.#loaded.get(row.key);
    return {
      facts,
      sections: sections.map(([title, index]) => ({ title, blocks: pool.valueAt(index) })),
      raw: raw.map(([title, index]) => ({ title, json: () => pool.jsonAt(index) })),
    };
  }

  async #loadMissing(rows) {
    let missing = rows.filter((row) => this.#loaded.get(row.key)?.progress !== progressOf(row));
    if (!missing.length) return;
    if (!isLive) missing = page.rows;
    let found;
    try {
      found = await this.#fetch(missing);
      this.error = null;
    } catch (error) {
      this.error = error;
      return;
    }
    const pool = new PoolReader(found.pool);
    for (const row of missing) {
      const details = found.rows[row.key];
      if (details) this.#loaded.set(row.key, { ...details, pool, progress: progressOf(row) });
    }
  }

  async #fetch(rows) {
    if (!isLive) return fileData();
    if (rows.length > MOST_ROWS_BY_NAME) return ask("details");
    const keys = rows.map((row) => ["row", row.key]);
    return ask("details", keys);
  }
}

const contents = new RowContents();
