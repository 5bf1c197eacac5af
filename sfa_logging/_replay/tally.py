"""What a replay has done so far, in all of its processes, and the summary that the user reads."""

from __future__ import annotations

from collections import Counter, defaultdict

from sfa_logging._base.ledger import Note
from sfa_logging._llm.volatile.folders import name_of
from sfa_logging._llm.volatile.kinds import ToleratedChange
from sfa_logging._replay.mapping import SHORT_HASH_LENGTHS, MappedValue, ValueMap
from sfa_logging._replay.position import RecordPosition

_MOST_SHOWN = 10
_BYPASSED = (
    "the program ended early, or its calls may have gone past the replay to the real model, as"
    " those of another language or of a Python without the package do if they ignore the"
    " base-URL variables"
)
_LONGEST_EXAMPLE = 80


class ReplayTally:
    """The sum of the notes in a replay's ledger.

    A note's `outcome` says what became of a request: it was `answered` from the record, sent
    `live` or `refused`. The outcome `tool` is a marked tool that gave its recorded result, and
    `exchange` a request that is no LLM call and got its recorded answer.
    """

    def __init__(self) -> None:
        self.opening: Note = {}  # what the first process found out about the record
        self.taken: set[str] = set()  # the names of the recorded calls that have been used
        self.values = ValueMap()
        self.position = RecordPosition()
        # The differences that were let through, by the rule that allowed them.
        self._tolerated_counts: Counter[str] = Counter()
        self._first_tolerated: dict[str, ToleratedChange] = {}
        self.total: Counter[str] = Counter()
        self.by_run: dict[str, Counter[str]] = defaultdict(Counter)
        self.first_causes: dict[str, str] = {}  # by outcome
        self.masked: list[str] = []  # where an answer had a masked value
        self.outdated_modules: set[str] = set()  # that ran as recorded, not as they are today

    def add(self, note: Note) -> None:
        if not self.opening:
            self.opening = note.get("opening", {})
        self.taken.update(note.get("taken", ()))
        for old, mapped in note.get("learnt", {}).items():
            self.values.add(old, MappedValue(*mapped))
        for rule, old, new in note.get("tolerated", ()):
            self._tolerated_counts[rule] += 1
            self._first_tolerated.setdefault(rule, ToleratedChange(rule, old, new))
        self.position.add(note)
        self.total["spared"] += note.get("spared", 0)
        self.outdated_modules.update(note.get("outdated", ()))
        if note.get("masked"):
            self.masked.append(note["masked"])
        outcome = note.get("outcome")
        if not outcome:
            return
        self.total[outcome] += 1
        self.by_run[note["run"]][outcome] += 1
        if note.get("cause"):
            self.first_causes.setdefault(outcome, note["cause"])

    @property
    def unused(self) -> int:
        """How many answers nothing has asked for, apart from those inside a recorded tool."""
        recorded: int = self.opening.get("recorded", 0)
        return recorded - self.total["answered"] - self.total["spared"]

    @property
    def may_have_been_bypassed(self) -> bool:
        """Whether answers are unused with no cause that we know, as if a child went its own way."""
        return self.unused > 0 and not self.total["live"] and not self.total["refused"]

    @property
    def has_failed(self) -> bool:
        """Whether the replay must not pass for a success, whatever its program's status."""
        return bool(self.total["refused"]) or self.may_have_been_bypassed

    def counts(self, run_id: str | None = None) -> dict[str, int]:
        """Return `meta.replay` for one run, or for the whole tree."""
        outcomes = self.total
        if run_id is not None:
            outcomes = self.by_run[run_id]
        counts = {
            "answered": outcomes["answered"],
            "recorded": self.opening.get("recorded", 0),
            "live": outcomes["live"],
            "refused": outcomes["refused"],
        }
        if run_id is None and self.may_have_been_bypassed:
            counts["unused"] = self.unused
        return counts

    def report(self) -> list[str]:
        """Return a line of counts, and then indented lines of detail."""
        counts = self.counts()
        summary = (
            f"replay of {self.opening.get('runId')}: {counts['answered']} answered of"
            f" {counts['recorded']} recorded"
        )
        details = []
        if self.may_have_been_bypassed:
            summary += f", {self.unused} unused"
            details.append(_BYPASSED)
        else:
            summary += f", {counts['live']} live, {counts['refused']} refused"
        if self.total["tool"]:
            details.append(f"calls of tools that gave their recorded result: {self.total['tool']}")
        if self.total["exchange"]:
            details.append(f"other requests answered from the record: {self.total['exchange']}")
        details += self._tolerated_lines()
        details += _listed("mapped", self._mapped_values())
        details += _listed("gave the program a masked value", self.masked)
        outdated = sorted(self.outdated_modules)
        details += _listed("ran as recorded, and needs --from today to run as it is now", outdated)
        details += _listed("held back", _with_counts(self.position.held))
        details += _listed("telemetry that was not sent", _with_counts(self.position.dropped))
        details += self._cause_lines()
        return [summary] + [f"  {detail}" for detail in details]

    def _cause_lines(self) -> list[str]:
        """Say why the first request was sent, why the first was refused, and why all stopped."""
        stop_cause = self.position.stop_cause
        lines = []
        for outcome, verb in (("live", "sent"), ("refused", "refused")):
            cause = self.first_causes.get(outcome)
            if cause and cause != stop_cause:
                lines += f"first {verb} because {cause}".splitlines()
        if stop_cause:
            lines += f"stopped, because {stop_cause}".splitlines()
        return lines

    def _tolerated_lines(self) -> list[str]:
        """Return a line for each rule that let differences through, with the first of them."""
        lines = []
        for rule, count in self._tolerated_counts.items():
            line = f"let through: {rule}"
            if count > 1:
                line += f", {count} times"
            first = self._first_tolerated[rule]
            if first.old:
                line += f": {first.old[:_LONGEST_EXAMPLE]} -> {first.new[:_LONGEST_EXAMPLE]}"
            lines.append(line)
        return lines

    def _mapped_values(self) -> list[str]:
        """List the values that changed, without the short forms of folders and hashes."""
        changed = self.values.changed()
        short_forms = set()
        for old in changed:
            forms = {name_of(old)} | {old[:length] for length in SHORT_HASH_LENGTHS}
            short_forms |= forms - {old}
        return [f"{old} -> {new}" for old, new in changed.items() if old not in short_forms]


def _with_counts(counts: Counter[str]) -> list[str]:
    lines = []
    for name, count in counts.items():
        if count > 1:
            lines.append(f"{name}, {count} times")
        else:
            lines.append(name)
    return lines


def _listed(title: str, items: list[str]) -> list[str]:
    lines = [f"{title}: {item}" for item in items[:_MOST_SHOWN]]
    if len(items) > _MOST_SHOWN:
        lines.append(f"and {len(items) - _MOST_SHOWN} more")
    return lines
