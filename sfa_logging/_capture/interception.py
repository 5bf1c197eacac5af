"""What becomes of each request: whether it is captured, and whether it may be sent."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from sfa_logging._base.diagnostics import ErrorBoundary, warn
from sfa_logging._base.process_wide import Patches, ProcessWide
from sfa_logging._budget.budget import Budget
from sfa_logging._capture.exchange import Exchange
from sfa_logging._capture.llm_calls import BackgroundCalls, CapturedCall, LlmExchange
from sfa_logging._capture.proxy.routes import behind_proxy
from sfa_logging._capture.rewriting import RewriteError, with_model
from sfa_logging._llm.formats import wire_at
from sfa_logging._llm.request import HttpRequest, LlmRequest, is_for_a_model, recognise
from sfa_logging._replay.playback import Playback, refusal
from sfa_logging._run.program import current_state

if TYPE_CHECKING:
    from sfa_logging._replay.replay import Replay

_CAPTURING = ErrorBoundary("capture an LLM call")
_UNKNOWN_CLIENT = "its HTTP client is not captured. Record and replay it with sfa-log run --proxy"


class CaptureState(ProcessWide):
    """What is to become of this process's LLM calls."""

    def __init__(self) -> None:
        self.capture = False  # whether calls are recorded
        self.replay: Replay | None = None
        self.budget: Budget | None = None
        self.model: str | None = None  # replaces the model in every LLM request
        self.patches = Patches()
        self.watched: set[str] = set()  # the modules that are patched, or will be on import

    @property
    def may_refuse(self) -> bool:
        """Whether a request has to be judged before it is sent."""
        return bool(self.replay or self.budget or self.model)

    def after_fork(self) -> None:
        if self.replay:
            self.replay.after_fork()
        if self.budget:
            self.budget.after_fork()

    def judge(self, request: HttpRequest, call: LlmRequest | str | None) -> Playback | None:
        """Return what to give in place of sending a request. `call` is as for `Replay.take`."""
        if self.replay:
            return self.replay.take(request, call, self._admit)
        if not call:
            return None
        cause = self._admit()
        if cause:
            return own_refusal(request, f"SFA_BUDGET: not sent, because {cause}")
        return None

    def _admit(self) -> str | None:
        """Count a call against the budget, or return why it must not be sent."""
        if self.budget is None:
            return None
        return self.budget.admit()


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
    recorder = run.recorder if state.capture else None
    if not recorder and not state.may_refuse:
        return Interception()

    call = _read_call(request)
    rewritten = None
    if call and state.model:
        try:
            rewritten = with_model(request, call, state.model)
        except RewriteError as error:
            message = f"sfa-log: not sent, because its model cannot be replaced: {error}"
            return Interception(playback=own_refusal(request, message))
        request = rewritten
        call = _read_call(request)

    # This has no error boundary: if judging fails, the request must not be sent.
    playback = state.judge(request, call)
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
    return Interception(exchange, playback, rewritten)


def own_refusal(request: HttpRequest, message: str) -> Playback:
    """Return a refusal that is not a replay's."""
    return replace(refusal(request, message), is_replayed=False)


def _read_call(request: HttpRequest) -> LlmRequest | str | None:
    """Return the LLM call that a request is, or why it cannot be read. None for other traffic."""
    with _CAPTURING:
        return recognise(request)
    if wire_at(request.path):
        return "it could not be read"
    return None


def has_clearance(request: HttpRequest, channel: object) -> bool:
    """Tell whether what a socket is given is the request that `intercept` has just allowed."""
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
    if not cause and not _is_for_a_model(request, state):
        return None

    is_call = request.method != "GET" and bool(state.replay or wire_at(request.path))
    if is_call and not cause:
        cause = _UNKNOWN_CLIENT
    playback = state.judge(request, cause or None)
    if playback:
        return playback.refusal
    if is_call:
        message = f"a call to {request.path} is sent, but not recorded: {_UNKNOWN_CLIENT}"
        warn(message, topic="unknown")
        if state.budget:
            state.budget.charge(request.path, None)
    return None


def _is_for_a_model(request: HttpRequest, state: CaptureState) -> bool:
    if state.replay:  # It also knows where the recorded run's calls went.
        return state.replay.is_for_a_model(request)
    return is_for_a_model(request)
