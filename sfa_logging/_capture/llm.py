"""Capturing and replaying the calls that a program makes through the OpenAI and Anthropic SDKs."""

from __future__ import annotations

import os
import sys
from types import ModuleType

from sfa_logging._base import settings
from sfa_logging._capture.switches import switches
from sfa_logging._process import on_import


def install() -> None:
    """Patch httpx and httpx2 once the program has imported them, as the settings ask."""
    switches.capture = settings.get("capture")
    replayed = os.environ.get("SFA_REPLAY", "").strip()
    if switches.capture or replayed:
        for library in ("httpx", "httpx2"):
            on_import.when_imported(library, _patch)
    if replayed and not switches.replay:
        from sfa_logging._replay.matching import Replay

        switches.replay = Replay(replayed)
        switches.replay.begin()


def uninstall() -> None:
    if switches.replay:
        switches.replay.end()
    switches.capture, switches.replay = False, None
    if patches := sys.modules.get(f"{__name__}.patches"):
        patches.unpatch()


def _patch(library: ModuleType) -> None:
    from sfa_logging._capture.httpx import patch

    patch(library)
