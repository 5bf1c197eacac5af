"""The SFA handlers of this process.

A run hands its records straight to these. Sent through a logger, the final record would be lost
to levels, `logging.disable` or a later `dictConfig`, and prompts would reach the app's handlers.
"""

from __future__ import annotations

import logging

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sfa_logging._journal.model import RecordedRun
    from sfa_logging._run.attachments import Layout

EXECUTION_LOG = "execution log"


class Output(logging.Handler):
    """A handler that registers itself. `close()` only marks it as replaceable.

    Every `dictConfig` call closes all handlers, in the middle of a run.
    """

    kind: str
    real_path: str
    is_replaceable = False

    def close(self) -> None:
        self.is_replaceable = True
        super().close()

    def open_layout(self, run: RecordedRun) -> Layout:
        """Claim a place for a recorded run's files. Only the handlers of layouts do."""
        raise NotImplementedError


# Replaced as a whole, never changed, so that threads can read it without a lock.
_outputs: tuple[Output, ...] = ()


def register(new: Output) -> None:
    """Add a handler in place of those of its kind that are closed or have the same path."""
    global _outputs
    kept = (
        old
        for old in _outputs
        if old.kind != new.kind or not (old.is_replaceable or old.real_path == new.real_path)
    )
    _outputs = (*kept, new)


def execution_handlers() -> list[Output]:
    return [output for output in _outputs if output.kind == EXECUTION_LOG]


def layout_handlers() -> list[Output]:
    return [output for output in _outputs if output.kind != EXECUTION_LOG]


def swap(outputs: tuple[Output, ...]) -> tuple[Output, ...]:
    global _outputs
    previous, _outputs = _outputs, outputs
    return previous
