"""The run that is replayed: finding it, and which of its calls have an answer to give."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from sfa_logging._base.errors import NotFoundError
from sfa_logging._base.setting_values import as_count, as_patterns, as_switch
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.naming import Reference, locate

Call = tuple[RecordedSpan, RecordedRun]
LEDGER_VARIABLE = "SFA_REPLAY_CLAIMS"
MODES = ("exact", "tolerant", "order")
# Those of the launchers' flags, by the flags' destinations. A list has an item on each line.
VARIABLES = {
    "match": "SFA_REPLAY_MATCH",
    "volatile": "SFA_REPLAY_VOLATILE",
    "live": "SFA_REPLAY_LIVE",
    "live_from": "SFA_REPLAY_LIVE_FROM",
    "recorded_tool": "SFA_REPLAY_RECORDED_TOOL",
}


@dataclass(frozen=True, slots=True)
class ReplayOptions:
    match: str = "tolerant"
    volatile: tuple[str, ...] = ()
    live: bool = False
    live_from: int | None = None
    recorded_tools: tuple[str, ...] = ()

    @property
    def may_send(self) -> bool:
        return self.live or self.live_from is not None

    @classmethod
    def from_environment(cls) -> ReplayOptions:
        """Raises `ValueError`, since passing over a misspelt option could give a wrong answer."""

        def read(name: str, parse: Callable[[str], Any], default: object) -> Any:
            text = os.environ.get(VARIABLES[name], "")
            try:
                return parse(text) if text.strip() else default
            except ValueError as expected:
                raise ValueError(f"{VARIABLES[name]} must be {expected}, not {text!r}") from None

        return cls(
            read("match", _as_mode, "tolerant"),
            read("volatile", lambda text: tuple(as_patterns(text.splitlines())), ()),
            read("live", as_switch, False),
            read("live_from", as_count, None),
            read("recorded_tool", lambda text: tuple(text.splitlines()), ()),
        )


@dataclass(frozen=True, slots=True)
class ReplaySource:
    """`reference` names the same run later, and from any folder."""

    reference: str
    runs: list[RecordedRun]  # the top one first
    is_local: bool

    @classmethod
    def find(cls, log_path: str, reference: Reference, *, except_run: str = "") -> ReplaySource:
        """Raises `NotFoundError`, `OSError` or `JournalError`."""
        local = RunFinder(log_path, except_run=except_run)
        finder, name = locate(local, reference)
        top = _last(local) if finder is local and name == "last" else finder.run(name)
        lasting = top.run_id if finder is local else finder.log_path
        return cls(lasting, [top, *finder.started_by(top)], finder is local)

    @property
    def top(self) -> RecordedRun:
        return self.runs[0]

    @property
    def path(self) -> str:
        """A reference that also holds for a process with another log."""
        return self.top.journal.path if self.is_local else self.reference

    def captured(self) -> Iterator[Call]:
        return ((call, run) for run in self.runs for call in run.calls if "api" in call.attributes)

    def tools(self) -> Iterator[Call]:
        return (
            (tool, run)
            for run in self.runs
            for tool in run.tool_calls
            if not tool.attributes.get("inferred")
        )

    def answers(self, *, is_resumed: bool) -> list[Call]:
        """Return the calls that got an answer. A resumed run does not die of the same one again."""
        last_success: dict[RecordedRun, float] = {}
        for call, run in self.captured():
            if call.status == "ok":
                last_success[run] = max(call.start_time, last_success.get(run, 0))

        def is_fatal(call: RecordedSpan, run: RecordedRun) -> bool:
            is_last = call.status != "ok" and (call.end_time or 0) >= last_success.get(run, 0)
            return is_last and not run.status == self.top.status == "completed"

        return [
            (call, run)
            for call, run in self.captured()
            if _has_answer(call) and not (is_resumed and is_fatal(call, run))
        ]

    def check(self, options: ReplayOptions) -> None:
        """Raise `NotFoundError` if there is nothing to replay, or a tool is misnamed."""
        calls = list(self.captured()) if options.may_send else self.answers(is_resumed=False)
        is_marked = any(tool.attributes.get("replay") for tool, _ in self.tools())
        if not (calls or is_marked or options.recorded_tools):
            raise NotFoundError(
                f"{self.top.run_id} has no answer to an LLM call, so there is nothing to replay."
                " The calls of a program that is not Python are recorded by sfa-log run --proxy"
            )
        self.check_tools(options)

    def check_tools(self, options: ReplayOptions) -> None:
        """A tool that is misnamed, or a framework's own, would run a second time."""
        ends = ((tool.name, tool.end_event) for tool, _ in self.tools() if options.recorded_tools)
        known = {name for name, end in ends if not end or "outcome" in end}
        if unknown := [name for name in options.recorded_tools if name not in known]:
            raise NotFoundError(
                f"{self.top.run_id} has no result of a @run.tool function named {unknown[0]};"
                f" it has those of: {', '.join(sorted(known)) or 'none'}"
            )

    def api_roots(self) -> set[str]:
        """Return where the APIs that were called begin, such as ``localhost:8080/v1/``."""
        return {api_root(str(call.attributes.get("url"))) for call, _ in self.captured()}


def api_root(url: str) -> str:
    parts = urlsplit(url)
    start = re.match(r".*?/(?:v\d\w*|api(?!/v\d)|openai(?!/v\d)|model)/|.*/", parts.path)
    return parts.netloc.lower() + (start[0] if start else "/")


def _as_mode(text: str) -> str:
    if text.strip() not in MODES:
        raise ValueError(f"one of {', '.join(MODES)}")
    return text.strip()


def _has_answer(call: RecordedSpan) -> bool:
    """A redirect is passed over, since the answer that it led to has the same request."""
    status = call.attributes.get("statusCode")
    if call.attributes.get("refused"):
        return False
    return call.status == "error" if status is None else not 300 <= status < 400


def _last(finder: RunFinder) -> RecordedRun:
    """Return the latest run at the top of its tree, but no replay that learnt nothing new."""
    heads = list(finder.heads())
    parents = {head.run_id: head.parent_run_id for head in heads}
    seen = set()
    for head in heads:
        top = head.run_id
        while top not in seen:
            seen.add(top)
            if (parent := parents[top]) and parent in parents:
                top = parent
            elif not _is_mere_replay(finder, run := finder.load(top)):
                return run
    if heads:
        raise NotFoundError("every recorded run is a replay that called no model")
    return finder.run("last")


def _is_mere_replay(finder: RunFinder, run: RecordedRun) -> bool:
    if not (run.process.get("replay") or "replayOf" in run.meta):
        return False
    calls = (call.attributes for each in (run, *finder.started_by(run)) for call in each.calls)
    return not any("api" in call and not call.get("replayed") for call in calls)
