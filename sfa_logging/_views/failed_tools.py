"""Pointing out the tool calls that failed, which a run's last words may not mention.

In "at call 9", the number is that of the LLM call that asked for the tool, or else came before it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from sfa_logging._base.text import as_text, brief
from sfa_logging._journal.model import RecordedRun, RecordedSpan

_MOST_CALLS_NAMED = 4
_LONGEST_ARGUMENTS = 80
_LONGEST_ERROR = 160


class FailedTool(NamedTuple):
    """All of a run's calls of one tool with the same arguments, of which at least one failed."""

    run: RecordedRun
    attempts: list[RecordedSpan]

    @property
    def failures(self) -> list[RecordedSpan]:
        return [tool for tool in self.attempts if tool.status == "error"]

    @property
    def has_recovered(self) -> bool:
        """Whether it worked after its last failure."""
        later = self.attempts[self.attempts.index(self.failures[-1]) :]
        return any(tool.status == "ok" for tool in later)

    def describe(self) -> str:
        """Return a line such as ``bash pytest worked at call 9, then failed at call 17: ...``."""
        failures = self.failures
        earlier = self.attempts[: self.attempts.index(failures[0])]
        successes = [tool for tool in earlier if tool.status == "ok"]
        course = []
        if successes:
            course.append("worked" + self._when(successes[-1:]))
        course.append("failed" + self._when(failures))
        if self.has_recovered:
            course.append("worked later")
        tool = f"{failures[0].name} {brief(failures[0].shared_input, _LONGEST_ARGUMENTS)}".strip()
        return f"{tool} {', then '.join(course)}: {brief(failures[-1].problem, _LONGEST_ERROR)}"

    def as_json(self) -> dict[str, Any]:
        failures = self.failures
        return {
            "runId": self.run.run_id,
            "tool": failures[0].name,
            "calls": self._call_numbers(failures),
            "count": len(failures),
            "error": failures[-1].problem,
            "workedLater": self.has_recovered,
        }

    def _call_numbers(self, tools: list[RecordedSpan]) -> list[int]:
        return sorted({self.run.call_number_of(tool) for tool in tools})

    def _when(self, tools: list[RecordedSpan]) -> str:
        """Return words such as `` at calls 3, 5``; nothing for tools before the first LLM call."""
        numbers = [str(number) for number in self._call_numbers(tools) if number]
        if not numbers:
            return ""
        if len(numbers) == 1:
            return f" at call {numbers[0]}"
        if len(numbers) > _MOST_CALLS_NAMED:
            return f" at {len(numbers):,} calls from {numbers[0]} to {numbers[-1]}"
        return f" at calls {', '.join(numbers)}"


def failed_tools(runs: Iterable[RecordedRun]) -> list[FailedTool]:
    """Return the tools that failed. Those that never worked again, and failed most, come first."""
    found = []
    for run in runs:
        tools = run.tool_calls
        failing_names = {tool.name for tool in tools if tool.status == "error"}
        attempts: dict[tuple[str, str], list[RecordedSpan]] = {}
        for tool in tools:
            if tool.name in failing_names:
                attempts.setdefault((tool.name, as_text(tool.shared_input)), []).append(tool)
        candidates = [FailedTool(run, alike) for alike in attempts.values()]
        found += [candidate for candidate in candidates if candidate.failures]
    return sorted(found, key=lambda tool: (tool.has_recovered, -len(tool.failures)))


def failure_count_text(failed: list[FailedTool], runs: Iterable[RecordedRun]) -> str:
    """Return words such as ``3 of 31 tool calls failed``."""
    failures = sum(len(tool.failures) for tool in failed)
    total = sum(len(run.tool_calls) for run in runs)
    return f"{failures:,} of {total:,} tool calls failed"


def failure_lines(failed: list[FailedTool], top: RecordedRun, most: int) -> list[str]:
    """Describe the first of some failed tools. Those of subagents are named as such."""
    lines = []
    for tool in failed[:most]:
        if tool.run is top:
            lines.append(tool.describe())
        else:
            lines.append(f"in {tool.run.agent}, {tool.describe()}")
    if len(failed) > most:
        lines.append(f"and {len(failed) - most:,} more")
    return lines
