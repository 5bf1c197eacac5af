"""Opaque exchanges: storing requests and answers that no wire format reads, as plain values.

Text is kept as text, so that it can be masked and searched. Other bytes are kept as base64.
"""

from __future__ import annotations

import base64
import json
import re
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from sfa_logging._base.text import as_text
from sfa_logging._llm.answer import LARGEST_BODY, NOT_STORED, TOO_LARGE, AnswerReader, ModelAnswer
from sfa_logging._llm.compression import BodyDecoder, MissingDecompressorError
from sfa_logging._llm.formats import WIRES, wire_at
from sfa_logging._llm.formats.wire import WireFormat
from sfa_logging._llm.framing import parse_body
from sfa_logging._llm.hosts import TOKEN_COUNT_PATH
from sfa_logging._llm.json_values import Json
from sfa_logging._llm.request import HttpRequest, LlmRequest, describe_call
from sfa_logging._llm.stream_secrets import without_started_secret
from sfa_logging._masking.text import is_secret_key, mask
from sfa_logging._masking.values import clean

OPAQUE_API = "other"  # the `api` of an opaque exchange that may run a model
QUERY_KEY = "$query"  # among the fields of a stored request
_READ_ONCE = f"{NOT_STORED}it can be read only once]"
SECRET_IN_BYTES = f"{NOT_STORED}binary data with a secret in it]"


@dataclass(frozen=True, slots=True)
class SideRequest:
    """A request that is recorded and replayed, but runs no model: a token count, a search."""

    name: str  # its method and path, and its host unless that is a model's
    url: str  # without credentials or query
    api: str  # the format of its body if it counts tokens, and otherwise "http"
    body: Any  # a note, if it cannot be stored
    capture_host: str | None  # the entry of `captureHosts` that asks for it
    keys_in_query: tuple[str, ...]  # the values that `body` lacks, since they may be credentials


def opaque_call(request: HttpRequest) -> LlmRequest:
    """Describe a request that may run a model. If it names no model, its path stands for one."""
    call = describe_call(request, WIRES[OPAQUE_API], _request_fields(request))
    if call.model != "unknown":
        return call
    query = dict(parse_qsl(urlsplit(request.url).query))
    return replace(call, model=query.get("model") or request.path)


def side_request(request: HttpRequest, capture_host: str | None) -> SideRequest:
    """Describe a request that runs no model. Any API key in it is masked from now on."""
    described = describe_call(request, WIRES[OPAQUE_API], _request_fields(request))
    url = urlsplit(described.url)._replace(query="")
    name = f"{request.method} {request.path}"
    if capture_host:
        name = f"{request.method} {url.hostname}{request.path}"
    keys = _keys_in_query(request.url)
    return SideRequest(name, url.geturl(), _api_of(request), described.body, capture_host, keys)


def _keys_in_query(url: str) -> tuple[str, ...]:
    """Return the credentials in a URL's query, except signatures, which are new each time."""
    values = []
    for name, value in sorted(parse_qsl(urlsplit(url).query)):
        if _may_be_a_credential(name) and "sig" not in name.lower():
            values.append(value)
    return tuple(values)


def _may_be_a_credential(parameter_name: str) -> bool:
    return parameter_name == "key" or is_secret_key(parameter_name)


def _api_of(request: HttpRequest) -> str:
    """Return the format of a token count's body, and `http` for any other side request.

    A token count has the body of a call, and is compared as that would be.
    """
    call_path, count = re.subn(TOKEN_COUNT_PATH, "", request.path)
    wire = wire_at(call_path) or wire_at(f"{call_path}:generateContent")
    if count and wire:
        return wire.api
    return "http"


def _request_fields(request: HttpRequest) -> Json | str:
    """Return a request's body and query as one object, or a note on why there is none."""
    content = request.body
    if content is None:
        if request.has_body:
            return _READ_ONCE
        content = b""
    try:
        decoder = BodyDecoder(request.headers.get("content-encoding", ""), LARGEST_BODY)
        content = decoder.decode(content)
    except MissingDecompressorError as error:
        return f"{NOT_STORED}{error}]"
    if len(content) > LARGEST_BODY:
        return TOO_LARGE

    fields = _body_fields(content, request.headers.get("content-type", ""))
    query = parse_qsl(urlsplit(request.url).query, keep_blank_values=True)
    # A replay may have another key, or none.
    query = [(name, value) for name, value in query if not _may_be_a_credential(name)]
    if query:
        fields[QUERY_KEY] = _grouped(query)
    return fields


def _body_fields(content: bytes, content_type: str) -> Json:
    if not content:
        return {}
    media_type = content_type.lower()
    if media_type.startswith("multipart/"):
        parts = _multipart_parts(content, _header_parameter(content_type, "boundary") or "")
        if parts:
            return _grouped(parts)

    text = _as_utf8(content)
    if text is None:
        return {"base64": _as_base64(content)}
    parsed = parse_body(text.removeprefix("\ufeff"))
    if isinstance(parsed, dict):
        return parsed
    # urllib gives any body this type unless it is told another.
    if media_type.startswith("application/x-www-form-urlencoded") and re.match(r"[^\s=]+=", text):
        return _grouped(parse_qsl(text, keep_blank_values=True))
    return {"text": text}


def _multipart_parts(content: bytes, boundary: str) -> list[tuple[str, Any]]:
    """Return the name and value of each part. The boundary is random, and so is left out."""
    delimiter = b"\r\n--" + boundary.encode("latin-1", "replace")
    sections = (b"\r\n" + content).split(delimiter)
    parts: list[tuple[str, Any]] = []
    for section in sections[1:-1]:
        head, _, data = section.partition(b"\r\n\r\n")
        found = re.search(r"(?im)^content-disposition:([^\r\n]*)", head.decode("utf-8", "replace"))
        disposition = found[1] if found else ""
        name = _header_parameter(disposition, "name") or "part"
        filename = _header_parameter(disposition, "filename")
        text = _as_utf8(data)
        if text is None:
            parts.append((name, {"filename": filename, "base64": _as_base64(data)}))
        elif filename:
            parts.append((name, {"filename": filename, "text": text}))
        else:
            parts.append((name, text))
    return parts


def _header_parameter(header_value: str, name: str) -> str | None:
    """Return a parameter such as the ``b`` of ``multipart/form-data; b="x"``."""
    from email.message import Message  # It is slow to load, and only an upload needs it.

    message = Message()
    message["content-type"] = header_value
    value = message.get_param(name)
    if isinstance(value, tuple):  # with a charset and a language
        return value[2]
    return value


def _grouped(pairs: list[tuple[str, Any]]) -> Json:
    """Return pairs as an object. A name that is repeated gets a list."""
    values: dict[str, list[Any]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    grouped: Json = {}
    for name, items in values.items():
        grouped[name] = items[0] if len(items) == 1 else items
    return grouped


def _as_utf8(content: bytes) -> str | None:
    """Return bytes as text, unless they are binary."""
    if b"\0" in content:
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None


def _as_base64(content: bytes) -> str:
    """Encode bytes, or return a note if they hold a secret, which masking could not see there."""
    from sfa_logging._masking.copies import bytes_hold_secret  # It loads zipfile.

    if bytes_hold_secret(content):
        return SECRET_IN_BYTES
    return base64.b64encode(content).decode()


class OpaqueAnswerReader(AnswerReader):
    """Keeps an answer that is no event stream so that a replay can give the very same bytes."""

    def __init__(self, wire: WireFormat, status: int, encoding: str) -> None:
        super().__init__(wire, status, encoding, is_stream=False)
        self._has_chosen_framing = True  # It has none, whatever its first bytes look like.

    def feed_eof(self) -> None:
        self._is_complete = True

    def _unstreamed_answer(self) -> ModelAnswer:
        content = bytes(self._unframed)
        text = _as_utf8(content)
        if text is None:
            return self._binary_answer(content)

        answer = super()._unstreamed_answer()
        if not isinstance(answer.body, dict):
            if not self._is_complete:
                text = without_started_secret(text)
            return replace(answer, body=text or None, is_complete=self._is_complete)
        # The parsed object is what masking knows best. The text is kept too if it has no secret.
        if as_text(answer.body) != text and _is_free_of_secrets(text, answer.body):
            return replace(answer, exact_body={"outputText": text})
        return answer

    def _binary_answer(self, content: bytes) -> ModelAnswer:
        return ModelAnswer(
            self._wire,
            body=f"[binary data: {len(content):,} bytes]",
            error=self._error_in(body=None),
            is_complete=self._is_complete,
            exact_body={"outputBase64": _as_base64(content)},
        )


def _is_free_of_secrets(text: str, parsed: Json) -> bool:
    """Tell whether masking would change neither a JSON text nor the value that it stands for."""
    original = json.loads(text.removeprefix("\ufeff"))
    return mask(text) == text and bool(clean(parsed) == original)
