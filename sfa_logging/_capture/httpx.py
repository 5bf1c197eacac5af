"""The wrappers around the HTTP clients of httpx and httpx2, through which the SDKs send."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sfa_logging._base.diagnostics import Boundary
from sfa_logging._capture.exchange import Exchange
from sfa_logging._capture.switches import switches
from sfa_logging._capture.taps import tap
from sfa_logging._llm.request import recognise
from sfa_logging._run.state import current_state


@dataclass(frozen=True)
class _Patch:
    name: str
    original: Callable[..., Any]
    wrapper: Callable[..., Any]


_patches: dict[type, _Patch] = {}


def patch(http: Any) -> None:
    """Wrap the method that sends one attempt; it sees retries, redirects and timeouts."""
    for client, wrap in ((http.Client, _wrap_sync), (http.AsyncClient, _wrap_async)):
        if client not in _patches:
            name = "_send_single_request" if hasattr(client, "_send_single_request") else "send"
            original = getattr(client, name)
            _patches[client] = _Patch(name, original, wrap(http, original))
            setattr(client, name, _patches[client].wrapper)


def unpatch() -> None:
    # If another library has wrapped ours since, it stays in the chain and does nothing.
    for client, applied in list(_patches.items()):
        if getattr(client, applied.name) is applied.wrapper:
            setattr(client, applied.name, applied.original)
            del _patches[client]


class _Attempt:
    """Surrounds the sending of any request, and does nothing unless it is one to a model."""

    def __init__(self, http: Any, request: Any, *, is_async: bool) -> None:
        self._http, self._request, self._is_async = http, request, is_async
        self._exchange: Exchange | None = None
        self._replay = switches.replay
        with Boundary("capture an LLM call"):
            state = current_state()
            recorder = state.recorder if switches.capture else None
            if recorder and (call := recognise(http, request)):
                self._exchange = Exchange(http, call, state, recorder, bool(self._replay))

    def recorded_response(self) -> Any:
        """In a replay, return what stands in for the server's answer; otherwise None.

        There is no boundary here: if this fails, the request must not be sent instead.
        """
        if self._replay is None:
            return None
        from sfa_logging._capture.responses import respond

        return respond(self._http, self._request, self._replay)

    def watch(self, response: Any) -> Any:
        if self._exchange:
            with Boundary("capture an LLM call"):
                tap(self._http, response, self._exchange, is_async=self._is_async)
        return response

    def __enter__(self) -> _Attempt:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and self._exchange:
            self._exchange.fail(error)


def _reads(send: Callable[..., Any], options: dict[str, Any]) -> bool:
    """The public method, which we wrap for want of the private one, returns a read response."""
    return send.__name__ == "send" and not options.get("stream")


def _wrap_sync(http: Any, send: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(send)
    def send_and_capture(client: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        with _Attempt(http, request, is_async=False) as attempt:
            if (recorded := attempt.recorded_response()) and _reads(send, kwargs):
                recorded.read()
            return attempt.watch(recorded or send(client, request, *args, **kwargs))

    return send_and_capture


def _wrap_async(http: Any, send: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(send)
    async def send_and_capture(client: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        with _Attempt(http, request, is_async=True) as attempt:
            if (recorded := attempt.recorded_response()) and _reads(send, kwargs):
                await recorded.aread()
            return attempt.watch(recorded or await send(client, request, *args, **kwargs))

    return send_and_capture
