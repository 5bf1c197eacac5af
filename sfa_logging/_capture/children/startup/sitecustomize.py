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


def _restore_base_urls() -> None:
    """Undo the redirection that is meant for other languages, since our guard works here."""
    true_urls = os.environ.pop("SFA_REPLAY_BASE_URLS", None)
    if not true_urls:
        return
    import json

    for name, url in json.loads(true_urls).items():
        if url is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = url


def _run_the_hidden_sitecustomize() -> None:
    """The user or the distribution may have one too, further along `sys.path`."""
    ours = sys.modules.pop(__name__)
    if find_spec(__name__):
        __import__(__name__)
    sys.modules.setdefault(__name__, ours)


def _begin() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != here]
    # The variable is spelt out, since importing our package for it would slow every child down.
    if os.environ.get("SFA_REPLAY") and sys.version_info[:2] > (3, 9) and find_spec("sfa_logging"):
        _restore_base_urls()
        _guard_at_the_first_socket()
    _run_the_hidden_sitecustomize()


if __name__ == "sitecustomize":
    _begin()
