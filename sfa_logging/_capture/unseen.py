"""Saying why a run has no LLM call, where the program used a client that capture cannot see."""

from __future__ import annotations

import sys

from sfa_logging._base.diagnostics import warn
from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._capture.proxy import routes
from sfa_logging._run.program import main_state

_OVER_GRPC = ("google.generativeai", "vertexai.generative_models", "xai_sdk")


class SeenCalls(ProcessWide):
    def __init__(self) -> None:
        self.has_seen_a_call = False  # in any run of this process


def explain_at_the_end() -> None:
    if recorder := main_state().recorder:
        recorder.before_end.add(_explain)


def _explain() -> None:
    recorder = main_state().recorder
    if SeenCalls.get().has_seen_a_call or not recorder or recorder.run.usage.calls:
        return
    if "dspy" in sys.modules and not routes.announced():
        warn("no LLM call was recorded: dspy has its own client; use `sfa-log run --proxy`")
    for name in _OVER_GRPC:
        if name in sys.modules:
            warn(
                f"no LLM call was recorded: {name} sends over gRPC; give its calls `run.llm` spans"
            )
