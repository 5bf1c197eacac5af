"""Sharing a run's tokens and cost among its calls, so that they add up to the run's."""

from __future__ import annotations

from typing import Any

from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import NO_USAGE, Usage

_COST = 2  # its place in a span's `reported`, after the two counts of tokens


def usage_by_call(run: RecordedRun) -> dict[RecordedSpan, Usage]:
    """Return the tokens and cost that fall to each of `run.calls`.

    A wrapper is an `llm` span that the program put around some calls. A figure that it reported
    there replaces their own: it goes to the last of them, and the others count 0 towards it.
    """
    shares = {call: call.usage for call in run.calls}
    figures: dict[RecordedSpan, list[Any]] = {}
    costed_by_wrapper: set[RecordedSpan] = set()
    for wrapper in reversed(run.spans.values()):  # inner wrappers first
        if wrapper.kind != "llm" or wrapper in shares:
            continue
        inner = [call for call in wrapper.walk("llm") if call in shares]
        for place, figure in enumerate(wrapper.reported):
            if figure is None or not inner:
                continue
            for call in inner:
                figures.setdefault(call, list(call.reported))[place] = 0
            figures[inner[-1]][place] = figure
            if place == _COST:
                costed_by_wrapper.update(inner)
    for call, (input_tokens, output_tokens, cost) in figures.items():
        shares[call] = Usage.of_call(
            input_tokens,
            output_tokens,
            cost,
            failed=call.status == "error",
            inner=NO_USAGE,
            cached_tokens=call.usage.cached_tokens,
            is_estimated=call.usage.estimated_calls > 0 and call not in costed_by_wrapper,
        )
    return shares
