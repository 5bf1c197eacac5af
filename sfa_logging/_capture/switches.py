"""What the patches are to do in this process."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sfa_logging._replay.matching import Replay


class Switches:
    capture = False
    replay: Replay | None = None


switches = Switches()
