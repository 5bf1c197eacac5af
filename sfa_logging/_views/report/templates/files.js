// The tab "Files": each file that a run changed, the calls that changed it, and its whole diff.

class FilesTab {
  name = "files";
  element = byId("files-tab");
  #data = null;
  #unfolded = new Set();
  #rowLink;

  /** `rowLink` takes a row's key and a text, and returns what leads to that row. */
  constructor(rowLink) {
    this.#rowLink = rowLink;
  }

  /** Return a text that changes whenever the tab's data may have changed. */
  progress() {
    const telling = page.rows.filter((row) => row.files || row.kind === "run");
    return telling.map((row) => `${row.files} ${row.status} ${row.isRecorded}`).join();
  }

  draw(data = this.#data) {
    this.#data = data;
    const sections = data.runs.map((run, index) => this.#drawRun(run, index));
    if (!sections.length) sections.push(remark("No change to a file was recorded."));
    fill(this.element, sections);
  }

  #drawRun(run, runIndex) {
    const notices = run.notices.map((text) => element("p", "notice", text));
    const files = run.files.map((file) => this.#drawFile(run, file, `${runIndex} ${file.path}`));
    const list = element("ul", "files", ...files);
    return element("section", "", element("h2", "", run.agent), ...notices, list);
  }

  #drawFile(run, file, id) {
    const steps = element("p", "steps");
    for (const step of file.steps) steps.append(this.#rowLink(step.row, step.label));
    const item = element(
      "li",
      "",
      element("span", `change-kind ${file.change}`, file.change),
      this.#drawPath(file, id),
      element("span", "summary", file.summary),
      steps,
    );
    if (this.#unfolded.has(id)) {
      const diff = element("pre");
      for (const line of diffLines(file.text)) diff.append(line);
      const end = run.hasEnd ? "its end" : "its last known state";
      const label = element("b", "", `From the run's start to ${end}`);
      const copy = copyButton("Copy this diff", () => file.text);
      item.append(element("div", "block diff", copy, label, diff));
    }
    return item;
  }

  #drawPath(file, id) {
    if (!file.text) return element("span", "path", file.path);
    const toggle = () => {
      if (this.#unfolded.has(id)) this.#unfolded.delete(id);
      else this.#unfolded.add(id);
      this.draw();
    };
    const made = button("link more path", toggle, file.path);
    made.setAttribute("aria-expanded", this.#unfolded.has(id));
    return made;
  }
}
