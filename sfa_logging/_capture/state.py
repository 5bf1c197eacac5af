"""What is to become of this process's LLM calls. It is known before any client is loaded."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sfa_logging._base.runtime import Patches, ProcessWide

if TYPE_CHECKING:
    from sfa_logging._budget.budget import Budget
    from sfa_logging._capture.children.scope import ChildScope
    from sfa_logging._replay.replay import Replay


class CaptureState(ProcessWide):
    """Whether calls are recorded, what may refuse them, and what is patched for that."""

    def __init__(self) -> None:
        self.capture = False  # whether calls are recorded
        self.replay: Replay | None = None
        self.budget: Budget | None = None
        self.model: str | None = None  # replaces the model in every LLM request
        self.capture_hosts: list[str] = []  # the setting's entries, and a replayed run's
        self.child_scope: ChildScope | None = None  # set in a child with no set-up of its own
        self.patches = Patches()
        self.watched: set[str] = set()  # the modules that are patched, or will be on import

    @property
    def may_refuse(self) -> bool:
        """Whether a replay, a budget or a change of model may keep a request from being sent."""
        return bool(self.replay or self.budget or self.model)

    def after_fork(self) -> None:
        if self.replay:
            self.replay.after_fork()
        if self.budget:
            self.budget.after_fork()
