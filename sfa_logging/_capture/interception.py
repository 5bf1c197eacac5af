"""What becomes of each request: whether it is captured, and whether it may be sent."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING

from sfa_logging._base.diagnostics import ErrorBoundary, warn
from sfa_logging._base.process_wide import Patches, ProcessWide
from sfa_logging._budget.budget import Budget
from sfa_logging._capture.exchange import BackgroundCalls, Exchange
from sfa_logging._capture.proxy.routes import behind_proxy
from sfa_logging._llm.formats import wire_at
from sfa_logging._llm.request import HttpRequest, LlmRequest, is_for_a_model, recognise
from sfa_logging._replay.playback import Playback, refusal
from sfa_logging._run.program import current_state

if TYPE_CHECKING:
    from sfa_logging._replay.replay import Replay

_CAPTURING = ErrorBoundary("capture an LLM call")
# The request that was last let through, and then the id of the socket that has taken it.
_PASSED: ContextVar[dict[tuple[str, str], int | None]] = ContextVar("passed")


class CaptureState(ProcessWide):
    """What is to become of this process's LLM calls."""

    def __init__(self) -> None:
        self.capture = False
        self.replay: Replay | None = None
        self.budget: Budget | None = None
        self.patches = Patches()
        self.watched: set[str] = set()

    def after_fork(self) -> None:
        if self.replay:
            self.replay.after_fork()
        if self.budget:
            self.budget.after_fork()

    def judge(self, request: HttpRequest, call: LlmRequest | str | None) -> Playback | None:
        """Return what to give in place of sending a request. `call` is as for `Replay.take`."""
        admit = self.budget.admit if self.budget else lambda: None
        if self.replay:
            return self.replay.take(request, call, admit)
        if call and (cause := admit()):
            refused = refusal(request, f"SFA_BUDGET: not sent, because {cause}")
            return replace(refused, is_replayed=False)
        return None


def intercept(request: HttpRequest) -> tuple[Exchange | None, Playback | None]:
    """Take any request that this process is about to send.

    Return the exchange to tell of the answer, and the answer if the request must not be sent.
    """
    switches, run, exchange = CaptureState.get(), current_state(), None
    recorder = run.recorder if switches.capture else None
    if not (recorder or switches.replay or switches.budget):
        return None, None
    call: LlmRequest | str | None = "it could not be read" if wire_at(request.path) else None
    with _CAPTURING:
        call = recognise(request)
    # No boundary: if this fails, the request must not be sent instead.
    playback = switches.judge(request, call)
    if switches.replay or switches.budget:
        _PASSED.set({} if playback else {_outline(request): None})
    with _CAPTURING:
        if isinstance(call, LlmRequest) and (recorder or (switches.budget and not playback)):
            exchange = Exchange(call, run, recorder, playback, switches.budget)
        elif recorder:
            exchange = recorder.companion(BackgroundCalls).exchange_for(request)
    return exchange, playback


def has_passed(request: HttpRequest, channel: object) -> bool:
    """Tell whether what a socket is given is the request that `intercept` has just let through."""
    passed, outline = _PASSED.get({}), _outline(request)
    if outline in passed and passed[outline] is None:
        passed[outline] = id(channel)
    return passed.get(outline) == id(channel)


def judge_unread(request: HttpRequest, cause: str = "") -> str | None:
    """Take a request that `intercept` has missed, and return a refusal if it must not go."""
    switches = CaptureState.get()
    if behind_proxy(request.url):
        return None
    replay, wire = switches.replay, wire_at(request.path)
    if not (cause or (replay.is_for_a_model(request) if replay else is_for_a_model(request))):
        return None
    is_call = request.method != "GET" and bool(wire or replay)
    unknown = "its HTTP client is not captured. Record and replay it with sfa-log run --proxy"
    if playback := switches.judge(request, cause or (unknown if is_call else None)):
        return playback.refusal
    if is_call:
        warn(f"a call to {request.path} is sent, but not recorded: {unknown}", topic="unknown")
    if is_call and switches.budget:
        switches.budget.charge(request.path, None)
    return None


def _outline(request: HttpRequest) -> tuple[str, str]:
    return request.method, request.path or "/"
