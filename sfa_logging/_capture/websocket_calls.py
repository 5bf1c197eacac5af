"""Recording the LLM calls that go over a WebSocket, whichever library carries it.

The Responses API sends the same events there as over HTTP, so each ``response.create`` is an
ordinary call. Any other WebSocket to a model is one opaque call, which holds the server's messages.
Under a budget or in a replay, no such WebSocket is opened at all.
"""

from __future__ import annotations

import json
from collections import defaultdict, deque
from dataclasses import replace
from typing import Any

from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._capture.exchange import CLOSED, EXHAUSTED, Exchange
from sfa_logging._capture.interception import is_model_websocket
from sfa_logging._capture.llm_calls import CapturedCall, LlmExchange
from sfa_logging._capture.proxy.routes import behind_proxy
from sfa_logging._capture.state import CaptureState
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.framing import parse_body
from sfa_logging._llm.json_values import mapping
from sfa_logging._llm.opaque import opaque_call
from sfa_logging._llm.request import HttpRequest, LlmRequest, recognise
from sfa_logging._program import current_state
from sfa_logging._run.workers import WorkerRecording

_RECORDING = ErrorBoundary("record a WebSocket's message")
_EVENT_STREAM = {"content-type": "text/event-stream"}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")


def follow_websocket(handshake: HttpRequest) -> WebSocketCalls | None:
    """Return what to tell of an open WebSocket's messages, if they are to be recorded."""
    with _RECORDING:
        state = CaptureState.get()
        if behind_proxy(handshake.url):  # The proxy records it.
            return None
        if state.child_scope and not state.child_scope.covers(handshake):
            return None
        if state.capture and is_model_websocket(handshake):
            return WebSocketCalls(handshake)
    return None


class WebSocketCalls:
    """The calls of one WebSocket. No method raises."""

    def __init__(self, handshake: HttpRequest) -> None:
        self._handshake = handshake
        self._is_responses = WIRES["responses"].is_at(handshake.path)
        # The calls that await their replies, in order, by the `stream_id` that the client chose.
        self._open: defaultdict[str, deque[Exchange]] = defaultdict(deque)
        if not self._is_responses:
            self._begin("", opaque_call(handshake), status=101)

    def take_sent(self, text: str | bytes) -> None:
        """Take a text message from the program."""
        if not self._is_responses:
            return
        with _RECORDING:
            message = _parsed(text)
            if message.pop("type", None) != "response.create":
                return
            stream_id = str(message.pop("stream_id", ""))
            body = json.dumps({"input": [], **message, "stream": True}).encode()
            call = recognise(replace(self._handshake, method="POST", body=body))
            if call:
                self._begin(stream_id, call, status=200)

    def take_received(self, text: str | bytes) -> None:
        """Take a text message from the server."""
        with _RECORDING:
            message = _parsed(text)
            stream_id = ""
            if self._is_responses:
                stream_id = str(message.get("stream_id", ""))
            waiting = self._open[stream_id]
            if not waiting or not message:
                return
            kind = json.dumps(message.get("type", "message")).strip('"')  # on one line
            waiting[0].take_chunk(f"event: {kind}\ndata: {json.dumps(message)}\n\n".encode())
            if self._is_responses and kind in _LAST_EVENTS:
                waiting.popleft().end(EXHAUSTED)

    def close(self) -> None:
        """End the calls that are still open."""
        with _RECORDING:
            for waiting in list(self._open.values()):
                while waiting:
                    waiting.popleft().end(CLOSED)

    def _begin(self, stream_id: str, request: LlmRequest, *, status: int) -> None:
        """Start to record a call, whose reply is read as if it were an HTTP event stream."""
        run = WorkerRecording.get().state_for(current_state(), may_begin=True)
        if run.recorder is None:
            return
        call = CapturedCall(request, run, run.recorder, playback=None, budget=None)
        # A whole session may be kept open for as long as the process lives.
        exchange = LlmExchange(call, prolongs_invocation=self._is_responses)
        exchange.take_head(status, _EVENT_STREAM)
        self._open[stream_id].append(exchange)


def _parsed(text: str | bytes) -> dict[str, Any]:
    if not isinstance(text, str):
        text = bytes(text).decode("utf-8", "replace")
    return mapping(parse_body(text))
