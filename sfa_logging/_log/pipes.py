"""Writing to a pipe or device that stands in a log's place, without ever blocking exit."""

from __future__ import annotations

import os
import select
import sys
import time

from sfa_logging._base.files import PATIENCE_SECONDS, write_all


def send(target: str | int, data: bytes) -> None:
    """Write to a path, or to a descriptor that is open already."""
    if isinstance(target, int):
        _write_without_blocking(target, data)
        return
    descriptor = os.open(target, os.O_WRONLY | getattr(os, "O_NONBLOCK", 0))
    try:
        _write_without_blocking(descriptor, data)
    finally:
        os.close(descriptor)


def _write_without_blocking(descriptor: int, data: bytes) -> None:
    if sys.platform == "win32":
        write_all(descriptor, data)
        return
    deadline = time.monotonic() + PATIENCE_SECONDS
    while data:
        if not select.select([], [descriptor], [], max(0, deadline - time.monotonic()))[1]:
            raise TimeoutError("nothing is reading from it")
        data = data[os.write(descriptor, data[: select.PIPE_BUF]) :]
