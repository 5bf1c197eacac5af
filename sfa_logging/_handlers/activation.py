"""What every SFA handler does on being set up: switch on what the settings ask for."""

from __future__ import annotations

import os

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import Boundary
from sfa_logging._masking import secrets as masking
from sfa_logging._run import lifecycle, registry
from sfa_logging._run.state import process_state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from sfa_logging._layouts.base import LayoutHandler

# The kind of layout, which is also its folder here: the setting that switches it on, its handler.
LAYOUTS = {
    "results": ("resultDir", "SFAResultHandler"),
    "sessions": ("sessionDir", "SFASessionHandler"),
    "checkpoints": ("checkpointDir", "SFACheckpointHandler"),
}


def layout_handler_class(kind: str) -> type[LayoutHandler]:
    name = LAYOUTS[kind][1]
    module = __import__(f"sfa_logging._layouts.{kind}.handler", fromlist=[name])
    handler_class: type[LayoutHandler] = getattr(module, name)
    return handler_class


def activate(
    *,
    agent: str | None = None,
    version: str | None = None,
    secrets: Iterable[str] | None = None,
    record: bool | None = None,
    **hooks: bool | None,
) -> None:
    """Apply an execution handler's options to the process, and start what the settings ask for."""
    is_recording = settings.get("record", record)
    for secret in [secrets] if isinstance(secrets, str) else secrets or ():
        masking.add_secret(secret)
    masking.add_patterns(settings.get("secretPatterns"))
    process_state().set_agent(agent, version)
    lifecycle.set_up(**hooks)
    if not process_state().suppressed:
        _build_layouts_from_settings()
    start_recording(if_wanted=is_recording or lifecycle.process.is_recording)


def _build_layouts_from_settings() -> None:
    for kind, (key, _) in LAYOUTS.items():
        existing = [handler for handler in registry.layout_handlers() if handler.kind == kind]
        if settings.get(key) and (not existing or key in settings.flags):
            with Boundary(f"switch on {key}"):
                for handler in existing:
                    handler.close()
                # Closed, so that a handler which the program builds itself takes its place.
                layout_handler_class(kind)().close()


def start_recording(*, if_wanted: bool = True) -> None:
    """A replay always needs capture, even when suppressed: its requests must never be sent."""
    if not (os.environ.get("SFA_REPLAY") or (if_wanted and not process_state().suppressed)):
        return
    from sfa_logging import _capture as integrations

    lifecycle.start_recording()
    with Boundary("capture LLM calls"):
        integrations.install()
