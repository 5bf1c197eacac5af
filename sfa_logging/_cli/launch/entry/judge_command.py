"""Asks a replay whether ``PROGRAM ARGUMENT...`` may run, and exits with 0 if so.

The scripts of `_replay.wrappers` start it before curl, wget and gh.
"""

import os
import sys

from sfa_logging._base.runtime import Patches
from sfa_logging._base.settings import REPLAY_VARIABLE
from sfa_logging._replay.http_commands import requests_of
from sfa_logging._replay.side_effects import may_change_something


def why_not_to_run(program: str, arguments: list[str]) -> str | None:
    """Return why the command must not run, or None if it may. The replay counts a refusal."""
    try:
        requests = requests_of(program, arguments)
        writes = [request for request in requests if may_change_something(request)]
    except ValueError as error:
        return f"SFA_REPLAY: not sent, because its URL cannot be read: {error}"
    if not writes:
        return None
    from sfa_logging._replay.replay import Replay  # Most commands only read, and need not wait.

    replay = Replay(os.environ[REPLAY_VARIABLE], Patches())
    replay.begin()
    for request in writes:  # None of them is an LLM call, so no budget has to admit it.
        playback = replay.take(request, call=None, admit=lambda: None)
        if playback:
            return playback.refusal or "SFA_REPLAY: telemetry is not sent"
    return None


if __name__ == "__main__":
    sys.exit(why_not_to_run(sys.argv[1], sys.argv[2:]))
