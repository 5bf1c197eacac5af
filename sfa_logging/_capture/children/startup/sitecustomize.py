"""Runs first in each Python that a recorded process starts. Even Python 2 must be able to run it.

It starts our watch, takes this folder off the path, and runs the `sitecustomize` that it hid.
"""

import os
import sys

if __name__ == "sitecustomize":
    try:
        if sys.version_info >= (3, 10):  # noqa: UP036
            __import__("_sfa_child_watch").begin()
    finally:
        sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]

    _ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if str(error).replace("'", "") != "No module named sitecustomize":
            raise
    finally:
        sys.modules.setdefault(__name__, _ours)
