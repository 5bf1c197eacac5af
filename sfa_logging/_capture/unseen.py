"""Saying why a run has no LLM call, where the program used a client that capture cannot see."""

from __future__ import annotations

import sys

from sfa_logging._base.runtime import ProcessWide, warn
from sfa_logging._program import main_state

_GRPC_CLIENTS = ("google.generativeai", "vertexai.generative_models", "xai_sdk")


class SeenCalls(ProcessWide):
    """Whether any run of this process, an invocation included, has had a call captured."""

    def __init__(self) -> None:
        self.has_seen_a_call = False


def explain_at_the_end() -> None:
    """Warn at the end of the main run if it has no call, and such a client was imported."""
    recorder = main_state().recorder
    if recorder:
        recorder.before_end.add(_explain)


def _explain() -> None:
    recorder = main_state().recorder
    if SeenCalls.get().has_seen_a_call or not recorder or recorder.run.usage.calls:
        return
    if "dspy" in sys.modules:
        from sfa_logging._capture.proxy import routes  # It loads every wire format.

        if not routes.announced():
            warn("no LLM call was recorded: dspy has its own client; use `sfa-log run --proxy`")
    for name in _GRPC_CLIENTS:
        if name in sys.modules:
            warn(
                f"no LLM call was recorded: {name} sends over gRPC; give its calls `run.llm` spans"
            )
