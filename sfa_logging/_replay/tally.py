"""What a replay has done so far, in all of its processes, and telling the user."""

from __future__ import annotations

from collections import Counter, defaultdict

from sfa_logging._base.ledger import Note
from sfa_logging._llm.volatile import name_of
from sfa_logging._replay.mapping import ValueMap

_MOST_SHOWN = 10


class ReplayTally:
    def __init__(self) -> None:
        self.opening: Note = {}  # what the first process found
        self.taken: set[str] = set()
        self.values = ValueMap()
        self.total: Counter[str] = Counter()
        self.by_run: dict[str, Counter[str]] = defaultdict(Counter)
        self.causes: dict[str, str] = {}  # of the first call that was sent, and the first refusal
        self.masked: list[str] = []

    def add(self, note: Note) -> None:
        self.opening = self.opening or note.get("opening", {})
        self.taken.update(note.get("taken", ()))
        for old, (new, is_name) in note.get("learnt", {}).items():
            self.values.add(old, new, is_name=is_name)
        self.total["spared"] += note.get("spared", 0)
        if outcome := note.get("outcome"):
            self.total[outcome] += 1
            self.by_run[note["run"]][outcome] += 1
        if outcome and note.get("cause"):
            self.causes.setdefault(outcome, note["cause"])
        if note.get("masked"):
            self.masked.append(note["masked"])

    @property
    def unused(self) -> int:
        """How many answers nothing has asked for. A recorded tool spares the calls inside it."""
        recorded: int = self.opening.get("recorded", 0)
        return recorded - self.total["answered"] - self.total["spared"]

    def counts(self, run_id: str | None) -> dict[str, int]:
        """Return `meta.replay` for one run, or for the whole tree."""
        done = self.total if run_id is None else self.by_run[run_id]
        return {
            "answered": done["answered"],
            "recorded": self.opening.get("recorded", 0),
            "live": done["live"],
            "refused": done["refused"],
        }

    def report(self) -> list[str]:
        lines = [
            "replay of {runId}: {answered} answered of {recorded} recorded, {live} live,"
            " {refused} refused".format(runId=self.opening.get("runId"), **self.counts(None))
        ]
        if count := self.total["tool"]:
            lines.append(f"  calls of tools that gave their recorded result: {count}")
        changed = self.values.changed()
        names = {name_of(old) for old in changed if name_of(old) != old}
        mapped = [f"{old} -> {new}" for old, new in changed.items() if old not in names]
        for title, items in (("mapped", mapped), ("gave the program a masked value", self.masked)):
            lines += [f"  {title}: {item}" for item in items[:_MOST_SHOWN]]
            lines += [f"  and {len(items) - _MOST_SHOWN} more"] if items[_MOST_SHOWN:] else []
        for outcome, title in (("live", "sent"), ("refused", "refused")):
            if cause := self.causes.get(outcome):
                lines += f"  first {title} because {cause}".replace("\n", "\n  ").splitlines()
        return lines
