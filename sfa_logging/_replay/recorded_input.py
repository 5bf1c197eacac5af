"""The standard input that a recorded run read, and handing it to the launcher of a replay."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass

from sfa_logging._base.files import open_private
from sfa_logging._journal.model import RecordedRun
from sfa_logging._replay.config import ReplayConfig

STDIN_VARIABLE = "SFA_REPLAY_STDIN"  # JSON: the path of a file, and whether it stands for a pipe


@dataclass(frozen=True, slots=True)
class RecordedInput:
    """What a run had read when it ended. `data` is None if the program is to get ours instead."""

    data: bytes | None = None
    is_pipe: bool = False
    notice: str | None = None

    @classmethod
    def of(cls, run: RecordedRun, config: ReplayConfig) -> RecordedInput:
        events = list(run.events("run.stdin"))
        if not events or config.own_stdin:
            return cls()
        last = events[-1]
        if last.get("tooLarge"):
            return cls(notice="the run's standard input was too large to record, so it gets ours")
        pieces = []
        for event in events:
            encoding = "latin-1" if event.get("isLatin1") else "utf-8"
            pieces.append(event["text"].encode(encoding, "replace"))
        notice = None
        if config.may_send and not last.get("isWhole"):
            notice = (
                "the run had read only a part of its standard input, and gets no more than that."
                " To go further, pipe all of the input in again and add --own-stdin"
            )
        elif last.get("isMasked"):
            notice = "the program is given a masked value in its standard input"
        return cls(b"".join(pieces), bool(last.get("isPipe")), notice)

    def variables(self, folder: str) -> dict[str, str]:
        """Write the input into a private folder, and return the variable that leads to it."""
        if self.data is None:
            return {}
        path = os.path.join(folder, "stdin")
        with open(path, "wb", opener=open_private) as file:
            file.write(self.data)
        return {STDIN_VARIABLE: json.dumps([path, self.is_pipe])}
