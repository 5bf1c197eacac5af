"""The run that is replayed: finding it, and which of its calls have an answer to give."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from sfa_logging._base.errors import NotFoundError
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.naming import Reference, locate
from sfa_logging._llm.formats import WIRES
from sfa_logging._replay.config import ReplayConfig

Call = tuple[RecordedSpan, RecordedRun]
# A path up to its API's version or name, such as `/v1/`; failing that, up to its last slash.
_API_PREFIX = re.compile(r".*?/(?:v\d\w*|api(?!/v\d)|openai(?!/v\d)|model)/|.*/")


@dataclass(frozen=True, slots=True)
class ReplaySource:
    """A recorded run and its subagents, from the user's own log or from a file such as a pack."""

    reference: str  # names the same run later, and from any folder
    runs: list[RecordedRun]  # the top one first
    is_local: bool  # whether it is in the user's own log

    @classmethod
    def find(cls, log_path: str, reference: Reference, *, except_run: str = "") -> ReplaySource:
        """Load the run. Raises `NotFoundError`, `OSError` or `JournalError`."""
        local_finder = RunFinder(log_path, except_run=except_run)
        finder, name = locate(local_finder, reference)
        is_local = finder is local_finder
        if is_local and name == "last":
            top = _last_run_worth_replaying(finder)
        else:
            top = finder.run(name)
        runs = [top, *finder.started_by(top)]
        if is_local:
            return cls(top.run_id, runs, is_local=True)
        return cls(finder.log_path, runs, is_local=False)

    @property
    def top(self) -> RecordedRun:
        return self.runs[0]

    @property
    def path(self) -> str:
        """A reference that also holds for a process with another log."""
        if self.is_local:
            return self.top.journal.path
        return self.reference

    def captured(self) -> Iterator[Call]:
        """Yield the LLM calls that were captured from an HTTP client."""
        for run in self.runs:
            for call in run.calls:
                if "api" in call.attributes:
                    yield call, run

    def placeholder_keys(self) -> dict[str, str]:
        """Return a value for each key variable that the calls need and our environment lacks.

        An SDK does not start without a key, though an offline replay sends it nowhere.
        """
        variables = {}
        for call, _ in self.captured():
            wire = WIRES.get(str(call.attributes["api"]))
            if wire and wire.key_variable and not os.environ.get(wire.key_variable):
                variables[wire.key_variable] = "replay"
        return variables

    def tools(self) -> Iterator[Call]:
        """Yield the tool calls that the program itself reported."""
        for run in self.runs:
            for tool in run.tool_calls:
                if not tool.attributes.get("inferred"):
                    yield tool, run

    def answers(self, *, is_resumed: bool) -> list[Call]:
        """Return the calls that got an answer.

        When resuming, the failed calls that a run ended on are left out, and so are sent anew.
        """
        answered = [(call, run) for call, run in self.captured() if _has_answer(call)]
        if not is_resumed:
            return answered
        fatal = self._fatal_failures()
        return [(call, run) for call, run in answered if call not in fatal]

    def _fatal_failures(self) -> set[RecordedSpan]:
        """Return the failed calls that no success followed, where the run or its tree failed."""
        last_success: dict[RecordedRun, float] = {}
        for call, run in self.captured():
            if call.status == "ok":
                last_success[run] = max(call.start_time, last_success.get(run, 0))
        fatal = set()
        for call, run in self.captured():
            has_completed = run.status == "completed" and self.top.status == "completed"
            is_after_last_success = (call.end_time or 0) >= last_success.get(run, 0)
            if call.status != "ok" and is_after_last_success and not has_completed:
                fatal.add(call)
        return fatal

    def check(self, config: ReplayConfig) -> None:
        """Raise `NotFoundError` if there is nothing to replay, or a tool is misnamed."""
        self.check_content()
        if config.may_send:
            calls = list(self.captured())
        else:
            calls = self.answers(is_resumed=False)
        has_marked_tool = any(tool.attributes.get("replay") for tool, _ in self.tools())
        has_exchange = any(run.exchanges for run in self.runs)
        if not (calls or has_exchange or has_marked_tool or config.recorded_tools):
            raise NotFoundError(self._why_nothing_to_replay())
        self.check_tools(config)

    def _why_nothing_to_replay(self) -> str:
        fact = f"{self.top.run_id} has no answer to an LLM call, so there is nothing to replay"
        if self.top.status != "completed" and "wrapped" not in self.top.process:
            return f"{fact}. It did not get that far; sfa-log show says how it ended"
        return (
            f"{fact}. The calls of a program that is not Python are recorded by sfa-log run --proxy"
        )

    def check_content(self) -> None:
        """Raise `NotFoundError` if a run was recorded without its requests and answers."""
        for run in self.runs:
            if not run.has_content:
                raise NotFoundError(
                    f"{run.run_id} was recorded with recordContent off, so it has no answers"
                )

    def has_exchange(self, name: str) -> bool:
        """Tell whether any side exchange has a name such as ``GET /v1/models``."""
        for run in self.runs:
            if any(exchange.name == name for exchange in run.exchanges.values()):
                return True
        return False

    def check_tools(self, config: ReplayConfig) -> None:
        """Raise `NotFoundError` if `--recorded-tool` names a tool that would run all the same.

        That is so if the name is misspelt, or if the tool is a framework's own.
        """
        if not config.recorded_tools:
            return
        known = self.tools_with_results()
        for name in config.recorded_tools:
            if name not in known:
                raise NotFoundError(
                    f"{self.top.run_id} has no result of a @run.tool function named {name};"
                    f" it has those of: {', '.join(sorted(known)) or 'none'}"
                )

    def tools_with_results(self) -> set[str]:
        """Return the names of the ``@run.tool`` functions, which `--recorded-tool` can take."""
        names = set()
        for tool, _ in self.tools():
            if not tool.end_event or "outcome" in tool.end_event:
                names.add(tool.name)
        return names

    def api_roots(self) -> set[str]:
        """Return where the APIs that were called begin, such as ``localhost:8080/v1/``."""
        return {api_root(str(call.attributes.get("url"))) for call, _ in self.captured()}


def api_root(url: str) -> str:
    """Return a URL's host, and as much of its path as all endpoints of its API share."""
    parts = urlsplit(url)
    host = parts.netloc.lower()
    prefix = _API_PREFIX.match(parts.path)
    if prefix is None:
        return f"{host}/"
    return host + prefix[0]


def _has_answer(call: RecordedSpan) -> bool:
    if call.attributes.get("refused"):
        return False
    status = call.attributes.get("statusCode")
    if status is None:
        return call.status == "error"
    # A redirect is passed over, since the answer that it led to has the same request.
    return not 300 <= status < 400


def _last_run_worth_replaying(finder: RunFinder) -> RecordedRun:
    """Return the latest run at the top of its tree, passing over replays that called no model."""
    heads = list(finder.heads())
    parents = {head.run_id: head.parent_run_id for head in heads}
    seen = set()
    for head in heads:
        run_id = head.run_id
        while run_id not in seen:
            seen.add(run_id)
            parent = parents[run_id]
            if parent and parent in parents:
                run_id = parent
                continue
            run = finder.load(run_id)
            if not _is_offline_replay(finder, run):
                return run
    if heads:
        raise NotFoundError("every recorded run is a replay that called no model")
    return finder.run("last")  # It raises, and says that nothing has been recorded.


def _is_offline_replay(finder: RunFinder, top: RecordedRun) -> bool:
    subagents = [run for run in finder.started_by(top) if run.calls]
    return top.is_replay and all(run.is_replay for run in subagents)
