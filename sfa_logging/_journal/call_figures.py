"""A recorded call's tokens in detail, and the rates at which they were priced."""

from __future__ import annotations

from collections.abc import Iterable

from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.usage import Usage
from sfa_logging._llm.accounting import bill_for, model_names
from sfa_logging._llm.bills import Rates, Tokens
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.json_values import count, mapping, word
from sfa_logging._llm.prices import rates_for


def tokens_of(call: RecordedSpan) -> Tokens:
    """Return a call's counts of tokens.

    Older journals have those of the cache and of reasoning only in the provider's raw `usage`,
    which `wire`, the format of the call's API, reads.
    """
    attributes = call.attributes
    wire = WIRES.get(str(attributes.get("api")))
    stated = Tokens()
    if wire:
        stated = wire.tokens(mapping(attributes.get("usage")))
    cache_read = call.usage.cached_tokens or count(attributes.get("cacheReadTokens"))
    return Tokens(
        input=call.input_tokens,
        output=call.output_tokens,
        cache_read=cache_read or stated.cache_read,
        cache_write=count(attributes.get("cacheWriteTokens")) or stated.cache_write,
        reasoning=count(attributes.get("reasoningTokens")) or stated.reasoning,
    )


def with_cached_tokens(total: Usage, runs: Iterable[RecordedRun]) -> Usage:
    """Return some runs' `total` with their cached tokens, which older journals do not add up."""
    if total.cached_tokens:
        return total
    cached_tokens = 0
    for run in runs:
        cached_tokens += sum(tokens_of(call).cache_read for call in run.calls)
    return total.with_cached_tokens(cached_tokens)


def rates_of(call: RecordedSpan) -> Rates | None:
    """Return the rates for a call's model, size, tier and time: the user's own, or list prices."""
    attributes = call.attributes
    match attributes.get("rates"):
        case [_, _, _, _] as stored if all(type(rate) in (int, float) for rate in stored):
            return Rates._make(stored)
    wire = WIRES.get(str(attributes.get("api")))
    bill = None
    if wire:
        bill = bill_for(
            wire, str(attributes.get("url") or ""), call.name, mapping(call.shared_output)
        )
    models = model_names(call.name, word(attributes.get("responseModel")))
    return rates_for(models, tokens_of(call), bill, call.end_time or call.start_time)
