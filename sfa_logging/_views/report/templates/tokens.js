// The tab "Tokens": each call's cached, new and output tokens, and where the prompt cache broke.

const TOKEN_KINDS = ["cached", "new", "output"];

function tokensOf(bar) {
  return bar.cached + bar.new + bar.output;
}

class TokensTab {
  name = "tokens";
  element = byId("tokens-tab");
  #data = null;
  #chosenCalls = new Map(); // the number of the call that is described, by the chart's index
  #rowLink;
  #onChoose;

  /**
   * `rowLink` takes a row's key and a text, and returns what leads to that row.
   * `onChoose` is called with the key of a call's row when the user chooses its bar.
   */
  constructor(rowLink, onChoose) {
    this.#rowLink = rowLink;
    this.#onChoose = onChoose;
    this.element.addEventListener("keydown", (event) => {
      if (!event.target.matches(".bars > button")) return;
      let next = null;
      if (event.key === "ArrowLeft") next = event.target.previousSibling;
      if (event.key === "ArrowRight") next = event.target.nextSibling;
      next?.focus();
      next?.click();
    });
  }

  /** Return a text that changes whenever the tab's data may have changed. */
  progress() {
    const calls = page.rows.filter((row) => row.kind === "llm");
    return calls.map((call) => call.status).join();
  }

  draw(data = this.#data) {
    this.#data = data;
    fill(this.element, [
      ...data.notices.map((text) => element("p", "notice", text)),
      ...data.charts.map((chart, index) => this.#drawChart(chart, index)),
      !data.charts.length && remark("No LLM call has been recorded."),
      data.findings.length && this.#drawFindings(data.findings),
    ]);
  }

  #drawFindings(findings) {
    const list = element("ul", "findings");
    for (const finding of findings) {
      const place = this.#rowLink(finding.row, finding.place);
      const text = element("span", "", `${finding.text} See `, place, ".");
      list.append(element("li", "", element("b", "", finding.saving), text));
    }
    return element("section", "", element("h2", "", "What would save most, by estimate"), list);
  }

  #drawChart(chart, chartIndex) {
    const breaks = chart.bars.filter((bar) => bar.break);
    const chosenCall = this.#chosenCalls.get(chartIndex);
    const clicked = chart.bars.find((bar) => bar.call === chosenCall);
    const chosen = clicked ?? breaks[0] ?? chart.bars.at(-1);
    const choose = (bar) => {
      this.#chosenCalls.set(chartIndex, bar.call);
      this.#onChoose(bar.row);
      this.draw();
      const barsElement = this.element.querySelectorAll(".bars")[chartIndex];
      const chosenElement = barsElement.querySelector("[aria-pressed=true]");
      chosenElement.scrollIntoView({ block: "nearest", inline: "nearest" });
    };
    const legends = TOKEN_KINDS.map((kind) => element("span", `legend ${kind}`, kind));
    if (breaks.length) {
      legends.push(element("span", "legend break", counted(breaks.length, "cache break")));
    }
    const name = element("h2", "", chart.agent);
    return element(
      "section",
      "token-chart",
      element("div", "chart-heading", name, remark(chart.total), element("span", "", ...legends)),
      drawTokenPlot(chart.bars, chosen, choose),
      this.#drawChosenCall(chosen, breaks, choose),
    );
  }

  /** Describe one call below its chart, with the text that changed if it broke the cache. */
  #drawChosenCall(bar, breaks, choose) {
    const call = this.#rowLink(bar.row, `Call ${bar.call}`);
    const buttons = element("span", "buttons");
    const previous = breaks.findLast((other) => other.call < bar.call);
    const next = breaks.find((other) => other.call > bar.call);
    if (previous || next) {
      buttons.append(breakButton("‹ Previous break", previous, choose));
      buttons.append(breakButton("Next break ›", next, choose));
    }
    const heading = element(
      "div",
      "chart-heading",
      element("p", "", call, `: ${bar.text}`),
      buttons,
    );
    const box = element("div", "chosen-call", heading);
    if (bar.break) box.append(element("p", "break-text", bar.break.text));
    if (bar.break?.after !== undefined) box.append(drawChangedText(bar));
    return box;
  }
}

function breakButton(label, bar, choose) {
  const made = button("", () => choose(bar), label);
  made.disabled = !bar;
  return made;
}

function drawTokenPlot(bars, chosen, choose) {
  const highest = bars.reduce((most, bar) => Math.max(most, tokensOf(bar)), 0);
  const labelStep = Math.max(1, roundStep(bars.length / 8));
  const barsElement = element("div", "bars");
  barsElement.role = "toolbar";
  barsElement.setAttribute("aria-label", "Each call's tokens");
  for (const bar of bars) {
    const made = button("", () => choose(bar));
    for (const kind of TOKEN_KINDS.filter((kind) => bar[kind])) {
      const part = element("span", kind);
      part.style.height = percent(bar[kind] / highest);
      made.append(part);
    }
    made.title = `Call ${bar.call}: ${bar.text}`;
    if (bar.break) made.title += "; cache break";
    made.setAttribute("aria-label", made.title);
    made.classList.toggle("break", Boolean(bar.break));
    if (bar.call === 1 || bar.call % labelStep === 0) made.dataset.call = bar.call;
    made.tabIndex = bar === chosen ? 0 : -1; // The arrow keys lead to the others.
    setPressed(made, bar === chosen);
    barsElement.append(made);
  }
  const scale = element("div", "scale");
  if (highest) scale.append(element("span", "", formatNumber(highest)), element("span", "", "0"));
  return element("div", "token-plot", scale, barsElement);
}

/** Draw a prompt's text before and after a break, with the first words that differ marked. */
function drawChangedText(bar) {
  const before = bar.break.before.split(/(?<=\s)/);
  const after = bar.break.after.split(/(?<=\s)/);
  const start = sharedStartLength(before, after);
  const [lengthBefore, lengthAfter] = changedLengths(before.slice(start), after.slice(start));

  function drawVersion(call, words, length, tag) {
    const opening = words.slice(0, start).join("");
    const changed = element(tag, "", words.slice(start, start + length).join(""));
    const rest = words.slice(start + length).join("");
    return textBox("", `Call ${call} sent`, opening, length && changed, rest);
  }

  const earlier = drawVersion(bar.break.previous, before, lengthBefore, "del");
  const later = drawVersion(bar.call, after, lengthAfter, "ins");
  return element("div", "change", earlier, later);
}

/** Return how many words of each list come before the two agree again. */
function changedLengths(one, other) {
  const AGREEING_WORDS = 2;
  for (let total = 1; total < one.length + other.length; total++) {
    for (let inOne = 0; inOne <= total; inOne++) {
      const restOfOne = one.slice(inOne);
      const restOfOther = other.slice(total - inOne);
      const shared = sharedStartLength(restOfOne, restOfOther);
      const agreeToTheEnd = shared === restOfOne.length && shared === restOfOther.length;
      if (shared >= AGREEING_WORDS || agreeToTheEnd) return [inOne, total - inOne];
    }
  }
  return [one.length, other.length];
}

function sharedStartLength(one, other) {
  let length = 0;
  while (length < one.length && one[length] === other[length]) length++;
  return length;
}
