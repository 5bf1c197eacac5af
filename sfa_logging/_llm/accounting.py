"""The tokens and the cost of a captured call: as stated, or else estimated.

A bill is what a reply says about its own price: one charge for each model that worked on it, and
the seller whose list prices apply.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from sfa_logging._llm.answer import ModelAnswer
from sfa_logging._llm.bills import Bill, Charge, Rates, Tokens
from sfa_logging._llm.formats.wire import WireFormat
from sfa_logging._llm.headers import cost_in, tokens_in
from sfa_logging._llm.json_values import Json, mapping
from sfa_logging._llm.messages import answered_messages
from sfa_logging._llm.prices import own_rates, price_of
from sfa_logging._llm.request import LlmRequest

_OLLAMA_URL = re.compile(r"https?://([^/]*:11434|ollama\.com)/")
# A model's name with one of Ollama's tags, as in deepseek-r1:8b, or a file of llama.cpp's.
_LOCAL_MODEL = re.compile(r":(latest|(\d+x)?e?\d+(\.\d+)?[bm])(-[\w.-]+)?$|\.gguf$", re.IGNORECASE)


class CallAccount(NamedTuple):
    """What one call used and cost."""

    tokens: Tokens
    cost: float | None  # None if the model has no known price, or the tokens are unknown
    is_estimated: bool
    own_rates: Rates | None = None  # if the setting `prices` priced it


def account_for(
    request: LlmRequest,
    answer: ModelAnswer,
    status: int | None,
    headers: Mapping[str, str],
    *,
    was_abandoned: bool = False,
    is_free: bool = False,
) -> CallAccount:
    """Count and price a call.

    It `was_abandoned` if the caller stopped waiting for a server that had the request, and it
    `is_free` if it was answered from a record.
    """
    bill = bill_for(request.wire, request.url, request.model, answer.fields)
    stated = answer.tokens
    if stated.input is None and tokens_in(headers).input is not None:
        stated = tokens_in(headers)
    tokens = stated
    is_unstated = stated.input is None or stated.output is None
    if is_unstated and _has_run_a_model(answer, status, was_abandoned):
        tokens = _with_estimates(stated, request, answer)
    is_estimated = tokens != stated
    if is_free:
        return CallAccount(tokens, 0.0, is_estimated)

    if tokens != answer.tokens:
        # The counts came from the headers or an estimate, so they replace those of the body.
        first = Charge(model=None, tokens=tokens, units=bill.charges[0].units)
        bill = bill._replace(charges=[first, *bill.charges[1:]])
    if bill.stated_cost is None:
        bill = bill._replace(stated_cost=cost_in(headers, is_stream=answer.stream is not None))
    _, answering_model = request.wire.identity(answer.fields)
    models = model_names(request.model, answering_model)
    price = price_of(models, tokens, bill)
    if price is None:
        return CallAccount(tokens, None, is_estimated)
    return CallAccount(tokens, price.dollars, is_estimated or not price.is_exact, own_rates(models))


def model_names(asked_for: str, answering: str | None) -> list[str]:
    """Return the names to price by. The reply's comes first, as the request may use an alias."""
    if answering and answering != asked_for:
        return [answering, asked_for]
    return [asked_for]


def bill_for(wire: WireFormat, url: str, model: str, reply: Json) -> Bill:
    """Return a reply's bill. A model that the user serves has no seller, whatever its name."""
    bill = wire.bill(reply)._replace(url=url)
    is_ollama = reply.get("system_fingerprint") == "fp_ollama" or _OLLAMA_URL.match(url)
    if is_ollama or _LOCAL_MODEL.search(model):
        return bill._replace(seller=None)
    return bill


def _has_run_a_model(answer: ModelAnswer, status: int | None, was_abandoned: bool) -> bool:
    """Tell whether the provider is likely to charge for a call."""
    if status is None:
        return was_abandoned
    if status >= 300:
        return False
    if answer.error and answer.tokens.input is None:
        said = answered_messages(answer.fields or None, status)
        return any(message.parts for message in said)
    return True


def _with_estimates(stated: Tokens, request: LlmRequest, answer: ModelAnswer) -> Tokens:
    """Fill in the counts that are missing, if the format has text to estimate them from."""
    wire = request.wire
    if wire.operation == "other":
        return stated
    from sfa_logging._llm.estimates import estimate_input, estimate_output

    tokens = stated
    if tokens.input is None and isinstance(request.body, dict):
        tokens = tokens._replace(input=estimate_input(request.body, request.model))
    if tokens.output is None and wire.operation == "embeddings":
        tokens = tokens._replace(output=0)
    elif tokens.output is None:
        # A stream that was cut may have said how much it had produced, hidden reasoning included.
        so_far = wire.tokens(mapping(wire.usage(answer.fields))).output or 0
        tokens = tokens._replace(output=max(so_far, estimate_output(answer.fields, request.model)))
    return tokens
