"""Runs first in each Python inside a scratch copy, if no mount hides the folder it stands for.

It takes this folder off the path, starts our guard, and runs the `sitecustomize` that it hid. Even
Python 2 must be able to run it.
"""

import os
import sys

if __name__ == "sitecustomize":
    _guard = None
    if sys.version_info >= (3, 6):  # noqa: UP036
        _guard = __import__("_sfa_folder_guard")
    while os.path.dirname(__file__) in sys.path:
        sys.path.remove(os.path.dirname(__file__))
    if _guard:
        _guard.begin()

    _ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if str(error).replace("'", "") != "No module named sitecustomize":
            raise
    finally:
        sys.modules.setdefault(__name__, _ours)
