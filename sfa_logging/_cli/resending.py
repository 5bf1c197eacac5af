"""Sending a request body to a model's endpoint, and deciding where a key may go.

A `wire` is one API's format of requests and replies, such as Anthropic's Messages.
"""

from __future__ import annotations

import http.client
import json
import os
import re
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import sfa_logging
from sfa_logging._base.errors import CommandError
from sfa_logging._llm.answer import AnswerReader, ModelAnswer
from sfa_logging._llm.formats import WIRES, wire_at
from sfa_logging._llm.formats.wire import FormatMatch, WireFormat
from sfa_logging._llm.json_values import Json
from sfa_logging._masking import text as masking

_NO_MODEL = "unnamed-model"
_SECONDS_OF_SILENCE = 600


@dataclass(frozen=True, slots=True)
class Destination:
    """Where a request is sent again."""

    url: str
    is_trusted: bool  # The user named or configured it, so it may be given the key.


def guess_wire(body: Json, url: str | None) -> WireFormat:
    """Tell the format of a body that comes without its URL."""

    def likelihood(wire: WireFormat) -> tuple[bool, bool, FormatMatch]:
        """A certain fit wins, then a format whose base URL is the given one, then the best fit."""
        fit = wire.match_body(body)
        base_url = _configured_url(wire) or wire.base_url
        has_this_url = base_url.rstrip("/") == (url or "").rstrip("/")
        return fit == FormatMatch.CERTAIN, fit > FormatMatch.NO and has_this_url, fit

    return max(WIRES.values(), key=likelihood)


def _configured_url(wire: WireFormat) -> str:
    """Return the base URL that the SDK's variable names, or "" if it is not set."""
    address = os.environ.get(wire.base_url_variable, "").strip()
    if not address:
        return ""
    return wire.complete_base_url(address)


def choose_destination(
    wire: WireFormat, named: str | None, recorded: str | None, model: str | None = None
) -> Destination:
    """Prefer the URL that the user named, then the recorded one, then the configured one.

    A record may come from anyone, so its URL gets the key only if it is the user's own endpoint.
    """
    configured = _configured_url(wire)
    if named:
        return Destination(_endpoint(named, wire, model), is_trusted=True)
    if recorded:
        url = _endpoint(recorded, wire, model)
        own = _endpoint(configured or wire.base_url, wire, model)
        return Destination(url, is_trusted=_owner(url, wire) == _owner(own, wire))
    if configured:
        return Destination(_endpoint(configured, wire, model), is_trusted=True)
    raise CommandError(
        f"the request does not say where it went; give --url or set {wire.base_url_variable}"
    )


def _owner(url: str, wire: WireFormat) -> tuple[str, ...]:
    """Return a URL's scheme, host and path, without any API version, model and method."""
    parts = urlsplit(url)
    path = unquote(parts.path)
    model = wire.model(path, {})
    if model and ".." not in path:
        path = re.sub(r"/v\d\w*/models$", "", path.rpartition(f"/{model}")[0])
    return parts.scheme, parts.netloc, path


def _endpoint(address: str, wire: WireFormat, model: str | None) -> str:
    """Complete a host or an SDK's base URL. A whole endpoint stays as it is."""
    parts = urlsplit(address.strip())
    if parts.username or parts.password:
        raise CommandError("the URL has credentials in it; put the key in the environment")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise CommandError(f"{address!r} is not an http:// or https:// URL")
    path = parts.path.rstrip("/")
    if not wire_at(path):
        path = wire.endpoint(path, model or _NO_MODEL)
        if _NO_MODEL in path:
            raise CommandError("this format names its model in the URL; give --model")
    return parts._replace(path=path, fragment="").geturl()


def key_headers(wire: WireFormat, variable: str | None) -> dict[str, str]:
    """Return the header with the key in a variable, by default the one that the SDK reads."""
    name = variable or wire.key_variable
    key = os.environ.get(name, "").strip()
    if variable and not key:
        raise CommandError(f"the variable {variable} is not set")
    if wire.is_signed and not key:
        raise CommandError(f"this request needs a signature, unless {name} holds an API key")
    if not (key.isascii() and key.isprintable()):
        raise CommandError(f"the variable {name} has characters that no key has")
    if len(key) >= masking.SHORTEST_SECRET:
        masking.add_secret(key, f"variable {name}")
    if not key:
        return {}
    return wire.key_headers(key)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would take the key to a place that the user never named."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def send(wire: WireFormat, url: str, body: Json, headers: dict[str, str]) -> ModelAnswer:
    """Post a request and read its whole answer, which may be the server's error."""
    usual = {
        "content-type": "application/json",
        "user-agent": f"sfa-log/{sfa_logging.__version__}",
        **wire.required_headers(),
    }
    try:
        request = urllib.request.Request(url, json.dumps(body).encode(), {**usual, **headers})
        try:
            opener = urllib.request.build_opener(_NoRedirects)
            response = opener.open(request, timeout=_SECONDS_OF_SILENCE)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            is_stream = wire.asks_for_stream(urlsplit(url).path, body)
            reader = AnswerReader(wire, response.status, is_stream=is_stream)
            while data := response.read(1 << 16):
                reader.feed(time.time(), data)
            return reader.answer()
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise CommandError(f"no whole answer from {masking.mask(url)}: {cause}") from None
