"""What becomes of each request: whether it is captured, and whether it may be sent.

To judge a request is to ask the replay and the budget whether it may be sent. If not, the program
gets a playback: a recorded answer or a refusal. An exchange records the answer. A side request is
one that is recorded but runs no model, such as a token count.
"""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from typing import TypeGuard

from sfa_logging._base.runtime import ErrorBoundary, warn
from sfa_logging._budget.call_kinds import CallKind
from sfa_logging._capture.exchange import Exchange
from sfa_logging._capture.llm_calls import BackgroundCalls, CapturedCall, LlmExchange
from sfa_logging._capture.proxy.routes import behind_proxy
from sfa_logging._capture.rewriting import RewriteError, with_model
from sfa_logging._capture.side_exchanges import SideExchange, WatchedHosts
from sfa_logging._capture.state import CaptureState
from sfa_logging._llm.formats import wire_at
from sfa_logging._llm.hosts import may_run_a_model
from sfa_logging._llm.opaque import OPAQUE_API, SideRequest, opaque_call
from sfa_logging._llm.request import HttpRequest, LlmRequest, is_for_a_model, recognise
from sfa_logging._program import current_state
from sfa_logging._replay.playback import NO_WEBSOCKETS, Playback, refusal
from sfa_logging._run.workers import WorkerRecording

_CAPTURING = ErrorBoundary("capture an LLM call")
_UNKNOWN_CLIENT = "its HTTP client is not captured. Record and replay it with sfa-log run --proxy"


@dataclass(frozen=True, slots=True)
class Interception:
    """What a client's adapter has to do with a request. With no field set, it just sends it."""

    exchange: Exchange | None = None  # is to be told of the response
    playback: Playback | None = None  # is to be given to the program, and nothing sent
    rewritten: HttpRequest | None = None  # is to be sent in its place, to the same origin


@dataclass(slots=True)
class _Clearance:
    """Lets the request that `intercept` has just allowed past the check on sockets."""

    method: str
    path: str
    socket_id: int | None = None  # of the first socket that was given the request


_clearance: ContextVar[_Clearance | None] = ContextVar("sfa_clearance", default=None)


def intercept(request: HttpRequest) -> Interception:
    """Decide about any request that this process is about to send."""
    state = CaptureState.get()
    run = current_state()
    workers = WorkerRecording.get()
    may_record = state.capture and (run.recorder or workers.stands_in_for(run))
    if not may_record and not state.may_refuse:
        return Interception()
    if state.child_scope and not state.child_scope.covers(request):
        return Interception()
    if is_model_websocket(request):
        return Interception(playback=_judge_websocket(request, state))

    call = _read_call(request)
    rewritten = None
    if state.model and _has_replaceable_model(call):
        try:
            rewritten = with_model(request, call, state.model)
        except RewriteError as error:
            cause = f"its model cannot be replaced: {error}"
            return Interception(playback=_refuse(request, cause, state))
        request = rewritten
        call = _read_call(request)

    recorder = None
    if may_record:
        run = workers.state_for(run, may_begin=call is not None)
        recorder = run.recorder

    # This has no error boundary: if judging fails, the request must not be sent.
    playback = _judge(state, request, call)
    if playback:
        _clearance.set(None)
    elif state.may_refuse:
        _clearance.set(_Clearance(request.method, request.path or "/"))

    exchange: Exchange | None = None
    is_charged = state.budget and not playback
    with _CAPTURING:
        if isinstance(call, LlmRequest) and (recorder or is_charged):
            exchange = LlmExchange(CapturedCall(call, run, recorder, playback, state.budget))
        elif recorder:
            exchange = recorder.companion(BackgroundCalls).exchange_for(request)
            if exchange is None and isinstance(call, SideRequest):
                exchange = SideExchange(call, recorder, playback)
    return Interception(exchange, playback, rewritten)


def _judge(
    state: CaptureState, request: HttpRequest, call: LlmRequest | SideRequest | str | None
) -> Playback | None:
    """Return what to give in place of sending a request, or None if it may be sent.

    A call that may be sent is counted against the budget. `call` is what `_read_call` returns.
    """
    admit = partial(_admit, state, request, call)
    if state.replay:
        return state.replay.take(request, call, admit)
    if call is None or isinstance(call, SideRequest):
        return None
    cause = admit()
    if cause:
        return own_refusal(request, f"SFA_BUDGET: not sent, because {cause}")
    return None


def _admit(state: CaptureState, request: HttpRequest, call: object) -> str | None:
    """Count a call against the budget, or return why it must not be sent."""
    if state.budget is None:
        return None
    if isinstance(call, LlmRequest):
        return state.budget.admit(CallKind.of(call))
    return state.budget.admit(CallKind.at(request.path))


def _refuse(request: HttpRequest, cause: str, state: CaptureState) -> Playback | None:
    """Refuse a call. A replay counts that, so that it cannot pass for a success."""
    if state.replay:
        return state.replay.take(request, cause, admit=lambda: cause)
    return own_refusal(request, f"sfa-log: not sent, because {cause}")


def own_refusal(request: HttpRequest, message: str) -> Playback:
    """Return a refusal that is not a replay's."""
    return replace(refusal(request, message), is_replayed=False)


def _read_call(request: HttpRequest) -> LlmRequest | SideRequest | str | None:
    """Describe a request, or say why a call cannot be read. None for traffic that is not kept."""
    with _CAPTURING:
        call = recognise(request)
        if call is None:
            return WatchedHosts.get().describe(request)
        if call.wire.api == OPAQUE_API:
            return opaque_call(request)
        return call
    if wire_at(request.path):  # This is reached only if `_CAPTURING` has caught an error.
        return "it could not be read"
    return None


def _has_replaceable_model(call: object) -> TypeGuard[LlmRequest | str]:
    """Tell whether `CaptureState.model` applies to a call.

    A chat model cannot stand in for one that embeds, speaks or paints.
    """
    if isinstance(call, LlmRequest):
        return call.wire.operation not in ("embeddings", OPAQUE_API)
    return isinstance(call, str)


def is_model_websocket(request: HttpRequest) -> bool:
    """Tell whether a request is the handshake of a WebSocket to a model."""
    if request.method != "GET" or request.headers.get("upgrade", "").lower() != "websocket":
        return False
    is_known_path = request.path.endswith(("/v1/responses", "/v1/realtime"))
    return is_known_path or WatchedHosts.get().is_for_a_model(request)


def _judge_websocket(request: HttpRequest, state: CaptureState) -> Playback | None:
    """Turn a WebSocket down if calls must be judged, since its messages could not be stopped."""
    playback = None
    if state.replay:
        playback = state.replay.take(request, NO_WEBSOCKETS, admit=lambda: NO_WEBSOCKETS)
    elif state.budget:
        playback = own_refusal(request, f"SFA_BUDGET: not sent, because {NO_WEBSOCKETS}")
    if playback is None:
        return None
    warn(str(playback.refusal), topic="websocket")  # Clients do not show a handshake's answer.
    return replace(playback, status=HTTPStatus.UPGRADE_REQUIRED.value)  # Some then use HTTP.


def has_clearance(request: HttpRequest, channel: object) -> bool:
    """Tell whether what a socket is given is the request that `intercept` has just allowed.

    The first socket to ask with that request claims the clearance, and no other gets it.
    """
    clearance = _clearance.get()
    if clearance is None:
        return False
    if (clearance.method, clearance.path) != (request.method, request.path or "/"):
        return False
    if clearance.socket_id is None:
        clearance.socket_id = id(channel)
    return clearance.socket_id == id(channel)


def judge_unread(request: HttpRequest, cause: str = "") -> str | None:
    """Judge a request that no adapter saw. Return the refusal's message if it must not be sent.

    A `cause` says why the request cannot be read, and that it is known to be for a model.
    """
    state = CaptureState.get()
    if behind_proxy(request.url):  # The proxy will judge it.
        return None
    if not cause and _is_a_childs_own_server(request, state):
        return None
    if is_model_websocket(request):
        turned_down = _judge_websocket(request, state)
        return turned_down.refusal if turned_down else None
    if not cause and not _is_for_a_model(request, state):
        return None

    is_call = may_run_a_model(request)
    if state.replay:  # Not even a side request can be answered.
        is_call = request.method != "GET"
    if is_call and not cause:
        cause = _UNKNOWN_CLIENT
    playback = _judge(state, request, cause or None)
    if playback:
        return playback.refusal
    if is_call:
        message = f"a call to {request.path} is sent, but not recorded: {_UNKNOWN_CLIENT}"
        warn(message, topic="unknown")
        if state.budget:
            state.budget.charge_unpriced(CallKind.at(request.path), has_tokens=False)
    return None


def _is_a_childs_own_server(request: HttpRequest, state: CaptureState) -> bool:
    """Tell a server that a project's tests have started from one that the replayed run called."""
    if state.child_scope is None or not state.child_scope.is_own_server(request):
        return False
    if state.replay is None:
        return True
    address = request.url.partition("://")[2]
    recorded_apis = tuple(state.replay.tally.opening.get("roots", ()))  # such as localhost:80/v1/
    return not address.startswith(recorded_apis)


def _is_for_a_model(request: HttpRequest, state: CaptureState) -> bool:
    if WatchedHosts.get().is_for_a_model(request):
        return True
    if state.replay:  # It also knows where the recorded run's calls went.
        return state.replay.is_for_a_model(request)
    return is_for_a_model(request)
