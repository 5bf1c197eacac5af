"""What capture is to do in this process."""

from __future__ import annotations

from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._process import Patches
from sfa_logging._replay.matching import Replay


class Switches(ProcessWide):
    def __init__(self) -> None:
        self.capture = False
        self.replay: Replay | None = None
        self.patches = Patches()
        self.watched: set[str] = set()
