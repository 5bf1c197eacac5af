"""The wrappers around the HTTP clients of httpx and httpx2, through which the SDKs send."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from sfa_logging._base.diagnostics import Boundary
from sfa_logging._capture.exchange import Exchange
from sfa_logging._capture.switches import Switches
from sfa_logging._capture.taps import tap
from sfa_logging._llm.request import recognise
from sfa_logging._process import Patches
from sfa_logging._run.program import current_state


def patch(http: Any, patches: Patches) -> None:
    """Wrap the method that sends one attempt; it sees retries, redirects and timeouts."""
    patches.wrap(http.Client, "_send_single_request", partial(_send, http))
    patches.wrap(http.AsyncClient, "_send_single_request", partial(_send_async, http))


class _Attempt:
    """Surrounds the sending of any request, and does nothing unless it is one to a model."""

    def __init__(self, http: Any, request: Any, *, is_async: bool) -> None:
        self._http, self._request, self._is_async = http, request, is_async
        self._exchange: Exchange | None = None
        self._replay = Switches.get().replay
        with Boundary("capture an LLM call"):
            state = current_state()
            recorder = state.recorder if Switches.get().capture else None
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


def _send(http: Any, send: Callable[..., Any], client: Any, request: Any) -> Any:
    with _Attempt(http, request, is_async=False) as attempt:
        return attempt.watch(attempt.recorded_response() or send(client, request))


async def _send_async(http: Any, send: Callable[..., Any], client: Any, request: Any) -> Any:
    with _Attempt(http, request, is_async=True) as attempt:
        return attempt.watch(attempt.recorded_response() or await send(client, request))
