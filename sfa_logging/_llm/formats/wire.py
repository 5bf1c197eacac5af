"""What a wire format must tell of its requests and replies."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from sfa_logging._base.text import as_text
from sfa_logging._llm.bills import Bill, Charge, Tokens
from sfa_logging._llm.formats.assembly import StreamAssembly
from sfa_logging._llm.framing import Framing, ServerSentEvents
from sfa_logging._llm.json_values import Json, error_in, first_present, mapping, word
from sfa_logging._llm.parts import Part
from sfa_logging._llm.provider_tools import ProviderToolRun


class FormatMatch(IntEnum):
    """How surely a body that comes without its URL is in a format."""

    NO = 0
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3


class WireFormat(ABC):
    """One API's way of asking and answering. No method raises, whatever JSON it is given."""

    api: str  # its name in the journal
    provider: str
    operation = "chat"  # as OpenTelemetry calls it
    seller: str | None  # what genai-prices calls the provider
    price_flavor = "default"  # and this format
    path: str  # how the endpoint's path ends
    has_common_path = False  # one that services of other kinds have too
    fetch_path: str | None = None  # a pattern with groups for a promised reply's id, and "cancel"
    body_keys: tuple[str, ...] = ("messages",)  # one of which holds what the model is asked
    framing: type[Framing] = ServerSentEvents
    assembly: type[StreamAssembly] = StreamAssembly
    growing_keys: tuple[str, ...] = ("delta",)  # under which an event has its pieces of text
    changing_keys: tuple[str, ...] = ()  # an event's counters and padding
    base_url: str
    base_url_variable: str
    key_variable: str
    is_signed = False  # by its SDKs, where the user has no API key
    kept_headers: tuple[str, ...] = ()  # of a request: they change its meaning, and are no secret

    # Requests

    def is_at(self, path: str) -> bool:
        """Tell whether a URL's path is this format's endpoint."""
        return path.endswith(self.path)

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        """Tell a call to a model from other traffic to a path of the same name."""
        return any(key in body for key in self.body_keys)

    def is_sender(self, headers: Mapping[str, str]) -> bool:
        """Tell whether the provider's SDK sent a request, to whichever endpoint."""
        return self.provider in headers.get("user-agent", "").lower()

    def model(self, path: str, body: Json) -> str | None:
        """Return the name of the model that a request asks for."""
        return word(body.get("model"))

    def served_by(self, url: str) -> str:
        """Return OpenTelemetry's name for the provider."""
        return self.provider

    def asks_for_stream(self, path: str, body: Json) -> bool:
        return bool(body.get("stream"))

    def refusal(self, message: str) -> tuple[str, str]:
        """Return the content type and body of an error that the SDK shows word for word."""
        return "application/json", as_text({"error": {"message": message}})

    # Answers

    def is_last(self, data: Any) -> bool:
        """Tell whether a stream is complete with this event."""
        return False

    def error(self, data: Json) -> str | None:
        """Return the message of an error body or event."""
        return error_in(data)

    def stream_error(self, event: Json) -> str | None:
        """Return the message of an error that comes inside a stream, after the status 200."""
        return self.error(event)

    def finish_reason(self, body: Json) -> str | None:
        """Return why the model stopped, in the words of Chat Completions."""
        return None

    def awaited_id(self, body: Json) -> str | None:
        """Return the id by which the reply is to be fetched, if this answer only promises one."""
        return None

    def fetched_id(self, method: str, path: str) -> str | None:
        """Return the id of the promised reply that a request asks for, or cancels."""
        if self.fetch_path is None:
            return None
        found = re.search(self.fetch_path, path)
        if not found:
            return None
        reply_id, cancel = found.groups()
        if (cancel and method == "POST") or (not cancel and method == "GET"):
            return reply_id
        return None

    def usage(self, body: Json) -> Any:
        """Return a reply's usage as the provider stated it, or None."""
        return body.get("usage")

    @abstractmethod
    def tokens(self, usage: Json) -> Tokens:
        """Read what `usage` returned."""

    def identity(self, body: Json) -> tuple[str | None, str | None]:
        """Return the reply's id, and the model that gave it."""
        return word(body.get("id")), word(body.get("model"))

    def bill(self, body: Json) -> Bill:
        """Return what a reply says about its price."""
        usage = mapping(self.usage(body))
        charge = Charge(model=None, tokens=self.tokens(usage), usage=usage)
        return Bill([charge], self.seller, self.price_flavor)

    def provider_tools(self, body: Json) -> list[ProviderToolRun]:
        """Return the tools that the provider itself ran for a reply."""
        return []

    # Messages. Every format is asked about every value, and speaks only of its own shapes.

    def turns(self, request: Json) -> Any:
        """Return the conversation, or whatever else the model is asked."""
        return first_present(request, self.body_keys)

    def instructions(self, request: Json) -> Any:
        """Return the system prompt, if it is kept apart from the conversation."""
        return None

    def choices(self, reply: Json) -> list[Any] | None:
        """Return each alternative of a reply, as a turn or a list of turns."""
        return None

    def read_item(self, item: Json) -> Part | None:
        """Read a part that stands among the turns, with no role."""
        return None

    def read_block(self, block: Json) -> Part | None:
        """Read a part of a turn's content."""
        return None

    def read_turn(self, turn: Json, parts: list[Part]) -> list[Part]:
        """Return a turn's parts, given those of its content."""
        return parts

    # Sending a request again

    def match_body(self, body: Json) -> FormatMatch:
        """Tell how surely a body that comes without its URL is in this format."""
        return FormatMatch.NO

    def complete_base_url(self, address: str) -> str:
        """Read the value of `base_url_variable` as the SDK does."""
        return address

    def endpoint(self, base_path: str, model: str) -> str:
        """Complete the path of an SDK's base URL."""
        return (base_path or "/v1") + self.path

    def with_model(self, url: str, body: Json, model: str) -> tuple[str, Json]:
        """Return the URL and body that ask another model the same."""
        return url, {**body, "model": model}

    def required_headers(self) -> dict[str, str]:
        """Return the headers without which the server refuses a request."""
        return {}

    def key_headers(self, key: str) -> dict[str, str]:
        """Return the headers that carry an API key."""
        return {"authorization": f"Bearer {key}"}


def vectors_note(vectors: list[Any]) -> list[Any]:
    """Return the `choices` of a reply that holds embeddings: a note on their number and size."""
    note = f"{len(vectors):,} embedding"
    if len(vectors) != 1:
        note += "s"
    if vectors and isinstance(vectors[0], list):
        note += f" of {len(vectors[0]):,} numbers"
    return [f"[{note}]"]
