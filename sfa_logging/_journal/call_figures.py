"""A recorded call's tokens in detail, and the rates at which they were priced."""

from __future__ import annotations

from sfa_logging._journal.model import RecordedSpan
from sfa_logging._llm.accounting import bill_for, model_names
from sfa_logging._llm.bills import Rates, Tokens
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.formats.wire import count, mapping, word
from sfa_logging._llm.prices import rates_for


def tokens_of(call: RecordedSpan) -> Tokens:
    """Return a call's counts. Older journals have the finer ones only in the provider's words."""
    known = call.attributes
    wire = WIRES.get(str(known.get("api")))
    stated = Tokens()
    if wire:
        stated = wire.tokens(mapping(known.get("usage")))
    return Tokens(
        input=call.input_tokens,
        output=call.output_tokens,
        cache_read=call.usage.cached_tokens
        or count(known.get("cacheReadTokens"))
        or stated.cache_read,
        cache_write=count(known.get("cacheWriteTokens")) or stated.cache_write,
        reasoning=count(known.get("reasoningTokens")) or stated.reasoning,
    )


def rates_of(call: RecordedSpan) -> Rates | None:
    """Return the rates for a call's model, size, tier and time: the user's own, or list prices."""
    known = call.attributes
    match known.get("rates"):
        case [_, _, _, _] as stored if all(type(rate) in (int, float) for rate in stored):
            return Rates._make(stored)
    wire = WIRES.get(str(known.get("api")))
    bill = None
    if wire:
        bill = bill_for(wire, str(known.get("url") or ""), call.name, mapping(call.shared_output))
    models = model_names(call.name, word(known.get("responseModel")))
    return rates_for(models, tokens_of(call), bill, call.end_time or call.start_time)
