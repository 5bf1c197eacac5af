"""The name to log for another program."""

from __future__ import annotations

import os


def command_name(command: list[str]) -> str:
    """Return a command's program without its folder or extension."""
    return os.path.splitext(os.path.basename(command[0]))[0]
