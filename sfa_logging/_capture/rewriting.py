"""Changing an LLM request before it is recorded, matched or sent."""

from __future__ import annotations

import json
from dataclasses import replace

from sfa_logging._llm.request import HttpRequest, LlmRequest

# These describe how the old body is sent. A new one is sent at once, whole and uncompressed.
BODY_HEADERS = ("content-encoding", "content-length", "expect", "transfer-encoding")


class RewriteError(Exception):
    """A request cannot be changed, so it must not be sent. The message says why."""


def with_model(request: HttpRequest, call: LlmRequest | str, model: str) -> HttpRequest:
    """Return a request that asks another model, whether the body or the URL names it.

    `call` is a string if the request could not be read. Raises `RewriteError`.
    """
    if isinstance(call, str) or not isinstance(call.body, dict):
        raise RewriteError("its body cannot be read")
    if request.headers.get("authorization", "").startswith("AWS4-"):
        raise RewriteError("its AWS signature covers the model; use a Bedrock API key")

    url, body = call.wire.with_model(request.url, call.body, model)
    content = json.dumps(body).encode()
    headers = {name: value for name, value in request.headers.items() if name not in BODY_HEADERS}
    headers["content-length"] = str(len(content))
    return replace(request, url=url, headers=headers, body=content)
