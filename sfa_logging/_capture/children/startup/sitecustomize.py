"""Runs first in each Python that a replay starts, which may be old and may lack our package."""

import os
import sys
from importlib.util import find_spec


def _guard_at_the_first_socket() -> None:
    """Most programs never make one, and are spared our imports."""
    waiting = [True]

    def hook(event: str, details: object) -> None:
        if event == "socket.__new__" and waiting and waiting.pop():
            __import__("sfa_logging._capture.install", fromlist=["_"]).guard_unrecorded()

    sys.addaudithook(hook)


def _begin() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != here]
    if os.environ.get("SFA_REPLAY") and sys.version_info[:2] > (3, 9) and find_spec("sfa_logging"):
        if true_urls := os.environ.pop("SFA_REPLAY_BASE_URLS", None):
            import json

            for name, url in json.loads(true_urls).items():
                os.environ.pop(name) if url is None else os.environ.update({name: url})
        _guard_at_the_first_socket()
    ours = sys.modules.pop(__name__)
    if find_spec(__name__):  # the one that we hide
        __import__(__name__)
    sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _begin()
