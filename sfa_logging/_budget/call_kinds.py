"""Which calls `maxCostUsd` refuses together, once one of them has stayed unpriced."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from sfa_logging._llm.opaque import OPAQUE_API
from sfa_logging._llm.prices import how_to_price, is_priced_as_free
from sfa_logging._llm.request import LlmRequest

# A number, or a long name with a digit. Calls that differ only in such an id are of one kind.
_ID_IN_A_PATH = re.compile(r"(?<=/)(?:\d+|(?=[\w-]*\d)[\w-]{12,})(?=/|$)")


class CallKind(NamedTuple):
    """The calls to a model in the formats that we read, or those at one other endpoint.

    That a model has no price at such an endpoint says nothing of its ordinary calls.
    """

    model: str  # empty if the request names none
    endpoint: str = ""  # a path, with `*` for each id

    @classmethod
    def of(cls, call: LlmRequest) -> CallKind:
        if call.wire.api != OPAQUE_API:
            return cls(call.model)
        path = unquote(urlsplit(call.url).path)
        if call.model == path:  # The path stands in for the model where a request names none.
            return cls.at(path)
        return cls.at(path, call.model)

    @classmethod
    def at(cls, path: str, model: str = "") -> CallKind:
        """Return the kind of a call that no wire format reads."""
        return cls(model, _ID_IN_A_PATH.sub("*", path))

    @property
    def name(self) -> str:
        if self.model and self.endpoint:
            return f"{self.model} at {self.endpoint}"
        return self.model or self.endpoint

    @property
    def is_declared_free(self) -> bool:
        """Whether the setting `prices` gives its model or its endpoint the price 0."""
        return any(name and is_priced_as_free(name) for name in (self.model, self.endpoint))

    def cure(self, *, has_tokens: bool) -> str:
        """Say how a user can have a budget go on with such calls."""
        if has_tokens:
            return how_to_price(self.model or self.endpoint)
        # The price 0 for a chat model would take its ordinary calls out of the budget too.
        return (
            "it states no tokens that could be priced, so use maxCalls instead, or leave it out of"
            f' the budget by giving "{self.endpoint or self.model}" the price 0 in the setting'
            " `prices`"
        )
