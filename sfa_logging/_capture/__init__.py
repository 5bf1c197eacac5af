"""Recording what libraries do, with no change to the program. Loaded only while recording."""

from __future__ import annotations

import os

from sfa_logging._base import settings
from sfa_logging._capture import (
    aiohttp,
    http_client,
    httpx,
    langchain,
    openai_agents,
    opentelemetry,
    thread_pools,
    unseen,
)
from sfa_logging._capture.exchange import Switches
from sfa_logging._process.on_import import when_imported
from sfa_logging._replay.matching import Replay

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
    switches = Switches.get()
    switches.capture = settings.get("capture")
    if (replayed := os.environ.get("SFA_REPLAY", "").strip()) and not switches.replay:
        switches.replay = Replay(replayed)
        switches.replay.begin()
        switches.patches.on_undo(switches.replay.end)
    if switches.capture:
        unseen.explain_at_the_end()
    wanted = _HTTP_CLIENTS if switches.replay else {}
    for name, patch in (_HTTP_CLIENTS | _FRAMEWORKS if switches.capture else wanted).items():
        if name not in switches.watched:
            switches.watched.add(name)
            when_imported(name, patch, switches.patches)
