"""Switching on capture, the budget and a replay, and patching the libraries that they need.

Each part is imported only when it is needed. An adapter is imported along with its library, and so
at a moment when the program can import.

A child has no handler if its own code has not set up sfa-logging. The `child_scope` limits what is
captured in such a child.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from types import ModuleType

from sfa_logging._base import settings
from sfa_logging._base.files import RealFiles
from sfa_logging._base.on_import import when_imported
from sfa_logging._base.runtime import ErrorBoundary, Patches
from sfa_logging._capture import unseen
from sfa_logging._capture.state import CaptureState
from sfa_logging._program import main_state

# Each maps the name of a library's module to the function in this folder that patches it.
_HTTP_CLIENTS = {
    "httpx": "httpx.patch",
    "httpx2": "httpx.patch",
    "http.client": "http_client.patch",
    "urllib3.connectionpool": "http_client.patch_pools",
    "aiohttp": "aiohttp.patch",
    "aiohttp.client": "websockets.patch_aiohttp",
    "websockets.protocol": "websockets.patch_protocol",
    "websockets.sync.client": "websockets.patch_sync_client",
    "websockets.asyncio.client": "websockets.patch_async_client",
}
_FRAMEWORKS = {
    "langchain_core.tracers.context": "langchain.patch",
    "opentelemetry.trace": "opentelemetry.patch_api",
    "opentelemetry.sdk.trace": "opentelemetry.patch_sdk",
    "pydantic_ai": "opentelemetry.patch_pydantic_ai",
    "agents.tracing.spans": "openai_agents.patch",
    "concurrent.futures.thread": "thread_pools.patch",
}


def install() -> None:
    """Patch each supported library once the program has imported it, as the settings ask.

    It may be called again after the settings have changed.
    """
    state = CaptureState.get()
    state.child_scope = None
    state.capture = settings.get("capture")
    _set_up_budget(state)
    _set_up_replay(state)
    _set_up_capture_hosts(state)

    if state.may_refuse:
        _guard_sockets(state)
    if state.may_refuse or state.capture:
        _patch_on_import(state, _HTTP_CLIENTS)
    if state.capture:
        _patch_on_import(state, _FRAMEWORKS)
        unseen.explain_at_the_end()

    main = main_state()
    if state.budget and main.recorder:
        main.recorder.before_end.add(state.budget.mark_refusals_of_tree)
    if state.replay:
        state.replay.mark(main)  # This puts the replay's counts into the run's log entry.
        if main.recorder:  # Subagents may add to the counts until the end.
            main.recorder.before_end.add(partial(state.replay.mark, main))


def install_guards() -> None:
    """In a child with no handler, hold every socket to an inherited budget or replay."""
    state = CaptureState.get()
    if state.budget is None and os.environ.get("SFA_BUDGET"):
        from sfa_logging._budget.budget import Budget

        inherited = Budget(state.patches)
        if inherited.has_limits:
            state.budget = inherited
    _set_up_replay(state)
    _set_up_capture_hosts(state)
    if state.may_refuse:
        _guard_sockets(state)


def install_http_clients() -> None:
    """In a child with no handler, capture what its HTTP clients send."""
    state = CaptureState.get()
    state.capture = settings.get("capture")
    if state.may_refuse or state.capture:
        _patch_on_import(state, _HTTP_CLIENTS)


def _set_up_budget(state: CaptureState) -> None:
    has_limit = settings.get("maxCostUsd") is not None or settings.get("maxCalls") is not None
    if not has_limit and not os.environ.get("SFA_BUDGET"):
        return
    from sfa_logging._budget.budget import Budget

    budget = state.budget or Budget(state.patches)
    with ErrorBoundary("set up the budget"):
        budget.follow_settings()
    if budget.has_limits:
        state.budget = budget


def _set_up_replay(state: CaptureState) -> None:
    """Begin the replay that `SFA_REPLAY` names, if any, and extend it to child processes."""
    if state.replay:
        state.replay.begin()
        state.model = state.replay.model
        return
    reference = os.environ.get(settings.REPLAY_VARIABLE, "").strip()
    if not reference:
        return

    from sfa_logging._replay.replay import Replay
    from sfa_logging._run.tools import ToolReplay

    replay = Replay(reference, state.patches)
    state.replay = replay
    replay.begin()
    state.model = replay.model
    ToolReplay.get().source = replay.tools
    with ErrorBoundary("keep child processes from calling a model"):
        from sfa_logging._capture.children.guard import guard  # It loads an HTTP server.

        guard(state.patches, is_offline=not replay.options.may_send)


def _set_up_capture_hosts(state: CaptureState) -> None:
    entries = list(settings.get("captureHosts"))
    if state.replay:
        entries += state.replay.capture_hosts
    state.capture_hosts = list(dict.fromkeys(entries))


def _patch_on_import(state: CaptureState, libraries: Mapping[str, str]) -> None:
    for name, adapter in libraries.items():
        if name not in state.watched:
            state.watched.add(name)
            when_imported(name, partial(_apply_adapter, adapter), state.patches)


def _apply_adapter(adapter: str, library: ModuleType, patches: Patches) -> None:
    module_name, function_name = adapter.split(".")
    module = import_module(f"sfa_logging._capture.{module_name}")
    RealFiles.get().ensure()  # pyfakefs may have faked the file system for the new module.
    getattr(module, function_name)(library, patches)


def _guard_sockets(state: CaptureState) -> None:
    if "socket" not in state.watched:
        from sfa_logging._capture import sockets

        state.watched.add("socket")
        sockets.guard(state.patches)
