"""Finding the tool calls that a run made again, with the same arguments and the same result."""

from __future__ import annotations

import json
from collections import Counter
from hashlib import sha256
from typing import Any, NamedTuple

from sfa_logging._base.text import brief
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import Usage, cost_as_json

_LONGEST_ARGUMENTS = 80


class RepeatedTool(NamedTuple):
    """The same tool call, several times. `dollars` is the cost of the calls that asked again."""

    run: RecordedRun
    spans: list[RecordedSpan]
    dollars: float | None

    @property
    def name(self) -> str:
        return self.spans[0].name

    @property
    def arguments(self) -> str:
        return brief(self.spans[0].shared_input, _LONGEST_ARGUMENTS)

    @property
    def call_numbers(self) -> list[int]:
        return [self.run.call_number_of(span) for span in self.spans]

    def as_json(self) -> dict[str, Any]:
        return {
            "runId": self.run.run_id,
            "tool": self.name,
            "count": len(self.spans),
            "calls": self.call_numbers,
            "arguments": self.arguments,
            "costUsd": cost_as_json(self.dollars),
        }


def repeated_tools(run: RecordedRun, usages: dict[RecordedSpan, Usage]) -> list[RepeatedTool]:
    """Group the tool calls that have the same name, arguments and result, if there are several.

    `usages` is what `usage_by_call` returns for the run.
    """
    alike: dict[bytes, list[RecordedSpan]] = {}
    for tool in run.tool_calls:
        key = _key_of(tool)
        if key:
            alike.setdefault(key, []).append(tool)
    tools_by_call = Counter(map(run.call_number_of, run.tool_calls))
    found = []
    for spans in alike.values():
        if len(spans) > 1:
            dollars = _cost_of_asking_for(spans[1:], run, usages, tools_by_call)
            found.append(RepeatedTool(run, spans, dollars))
    return found


def _cost_of_asking_for(
    tools: list[RecordedSpan],
    run: RecordedRun,
    usages: dict[RecordedSpan, Usage],
    tools_by_call: Counter[int],
) -> float | None:
    """Return the cost of the LLM calls that asked for some tools; None if none has a price.

    A call that asked for several tools shares its cost equally among them.
    """
    shares = []
    for tool in tools:
        number = run.call_number_of(tool)
        if number == 0:  # It ran before the first call.
            continue
        cost = usages[run.call(number)].cost
        if cost is not None:
            shares.append(cost / tools_by_call[number])
    if not shares:
        return None
    return sum(shares)


def _key_of(tool: RecordedSpan) -> bytes | None:
    """Return a hash of a tool's name, arguments and result; None if they are not known."""
    if tool.status not in ("ok", "error"):
        return None
    arguments = tool.shared_input
    result = tool.shared_output
    if arguments is None and result is None:  # The content was not recorded.
        return None
    text = json.dumps([tool.name, arguments, result, tool.problem], sort_keys=True)
    return sha256(text.encode()).digest()
