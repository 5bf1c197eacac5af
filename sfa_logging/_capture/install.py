"""Recording what libraries do, with no change to the program. Loaded only while recording."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._budget.budget import Budget
from sfa_logging._capture import (
    aiohttp,
    http_client,
    httpx,
    langchain,
    openai_agents,
    opentelemetry,
    sockets,
    thread_pools,
    unseen,
)
from sfa_logging._capture.interception import CaptureState
from sfa_logging._process.on_import import when_imported
from sfa_logging._run.program import Program, main_state

if TYPE_CHECKING:
    from sfa_logging._replay.replay import Replay

_HTTP_CLIENTS = {
    "httpx": httpx.patch,
    "httpx2": httpx.patch,
    "http.client": http_client.patch,
    "urllib3.connectionpool": http_client.patch_pools,
    "aiohttp": aiohttp.patch,
}
_FRAMEWORKS = {
    "langchain_core.tracers.context": langchain.patch,
    "opentelemetry.trace": opentelemetry.patch_api,
    "opentelemetry.sdk.trace": opentelemetry.patch_sdk,
    "pydantic_ai": opentelemetry.patch_pydantic_ai,
    "agents.tracing.spans": openai_agents.patch,
    "concurrent.futures.thread": thread_pools.patch,
}


def install() -> None:
    """Patch each supported library once the program has imported it, as the settings ask."""
    switches = CaptureState.get()
    switches.capture = settings.get("capture")
    switches.budget = _budget(switches) or None
    replay = _replay(switches)
    if switches.capture:
        unseen.explain_at_the_end()
    wanted = _HTTP_CLIENTS if switches.replay or switches.budget else {}
    if wanted:
        _guard_sockets(switches)
    for name, patch in (_HTTP_CLIENTS | _FRAMEWORKS if switches.capture else wanted).items():
        if name not in switches.watched:
            switches.watched.add(name)
            when_imported(name, patch, switches.patches)
    if replay:
        replay.mark(main_state())
        if recorder := main_state().recorder:
            recorder.before_end.add(partial(replay.mark, main_state()))


def guard_unrecorded() -> None:
    """Keep a process that a replay has started, and that may have no handler, from spending."""
    switches = CaptureState.get()
    switches.budget = switches.budget or Budget(switches.patches) or None
    if _replay(switches):
        _guard_sockets(switches)


def _budget(switches: CaptureState) -> Budget:
    budget = switches.budget or Budget(switches.patches)
    with ErrorBoundary("set up the budget"):
        budget.follow_settings()
    return budget


def _replay(switches: CaptureState) -> Replay | None:
    if switches.replay:
        switches.replay.begin()
    elif reference := os.environ.get("SFA_REPLAY", "").strip():
        from sfa_logging._replay.replay import Replay

        replay = switches.replay = Replay(reference, switches.patches)
        replay.begin()
        Program.get().recorded_tool = replay.take_tool
        with ErrorBoundary("keep child processes from calling a model"):
            from sfa_logging._capture.children.guard import guard  # It loads an HTTP server.

            guard(switches.patches, is_offline=not replay.options.may_send)
    return switches.replay


def _guard_sockets(switches: CaptureState) -> None:
    if "socket" not in switches.watched:
        switches.watched.add("socket")
        sockets.guard(switches.patches)
