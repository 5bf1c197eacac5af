// Cutting the time that the history covers into periods of a round length. Times are Unix seconds.

const MOST_PERIODS = 48;
const MOST_AXIS_LABELS = 6;
const DAY = 86_400;
const YEAR = 365 * DAY;
const PERIOD_LENGTHS = [
  { name: "second", seconds: 1 },
  { name: "10 seconds", seconds: 10 },
  { name: "minute", seconds: 60 },
  { name: "5 minutes", seconds: 300 },
  { name: "15 minutes", seconds: 900 },
  { name: "hour", seconds: 3600 },
  { name: "3 hours", seconds: 3 * 3600 },
  { name: "6 hours", seconds: 6 * 3600 },
  { name: "day", seconds: DAY },
  { name: "7 days", seconds: 7 * DAY },
  { name: "30 days", seconds: 30 * DAY },
];

/** "2026-02-21 14:30:22", in UTC. */
function formatTime(seconds) {
  const [toTheSecond] = new Date(seconds * 1000).toISOString().split(".");
  return toTheSecond.replace("T", " ");
}

/** Return the shortest round length of which `MOST_PERIODS` cover some seconds. */
function periodLengthFor(seconds) {
  const fitting = PERIOD_LENGTHS.find((length) => length.seconds * MOST_PERIODS > seconds);
  if (fitting) return fitting;
  const years = Math.ceil(seconds / MOST_PERIODS / YEAR);
  return { name: `${formatNumber(years * 365)} days`, seconds: years * YEAR };
}

/** The periods from some runs' first to their last. `starts` has each period's start. */
class Periods {
  constructor(runs) {
    const times = runs.map((run) => run.time);
    if (!times.length) times.push(Date.now() / 1000);
    const earliest = Math.min(...times);
    const latest = Math.max(...times);
    const length = periodLengthFor(latest - earliest);
    this.name = length.name;
    this.seconds = length.seconds;
    this.starts = [];
    const firstStart = Math.floor(earliest / this.seconds) * this.seconds;
    for (let start = firstStart; start <= latest; start += this.seconds) this.starts.push(start);
  }

  /** Return for each period how many of some runs failed, succeeded, and are still going on. */
  count(runs) {
    const counts = this.starts.map(() => ({ failed: 0, ok: 0, running: 0 }));
    for (const run of runs) {
      const count = counts[Math.floor((run.time - this.starts[0]) / this.seconds)];
      if (run.failed) count.failed++;
      else if (run.status === "running") count.running++;
      else count.ok++;
    }
    return counts;
  }

  /** Return a time as exactly as the periods' length needs. */
  label(time) {
    const [day, timeOfDay] = formatTime(time).split(" ");
    if (this.seconds >= DAY) return day;
    if (this.seconds >= 60) return `${day} ${timeOfDay.slice(0, "hh:mm".length)}`;
    return `${day} ${timeOfDay}`;
  }

  describe(index, count) {
    const runs = counted(count.failed + count.ok, "run");
    let text = `${this.label(this.starts[index])}: ${runs}, ${formatNumber(count.failed)} failed`;
    if (count.running) text += `; ${formatNumber(count.running)} more running`;
    return text;
  }

  /** Return labels for a few periods' starts: the time, and below it the date when that changes. */
  axisLabels() {
    const periodCount = this.starts.length;
    const step = Math.ceil(periodCount / MOST_AXIS_LABELS);
    const labels = [];
    let lastDay;
    for (let index = 0; index < periodCount; index += step) {
      const isTooNearTheEnd = index > 0 && periodCount - index < step / 2;
      if (isTooNearTheEnd) break;
      const [day, timeOfDay] = this.label(this.starts[index]).split(" ");
      const year = day.slice(0, "YYYY".length);
      const monthAndDay = day.slice("YYYY-".length);
      let lines = [monthAndDay, year];
      if (timeOfDay && day === lastDay) lines = [timeOfDay];
      else if (timeOfDay) lines = [timeOfDay, monthAndDay];
      const label = element("span", "", ...lines.map((line) => element("span", "", line)));
      label.style.left = percent(index / periodCount);
      labels.push(label);
      lastDay = day;
    }
    return labels;
  }
}
