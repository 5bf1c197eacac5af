"""Leads a Python child of a recorded process to our `sitecustomize`, if PYTHONPATH does not.

A shell may have replaced that variable, and ``-I`` and ``-E`` ignore it. `sfa_logging.pth` imports
this module before Python looks for a `sitecustomize`. It stands outside the package, so that a
child which makes no call never imports that.

PYTEST_DONT_REWRITE: pytest would do so to each module of a plugin, and warn if it is loaded.
"""

import os
import sys


def _put_on_path(*names: str) -> None:
    """Put a folder of the package first on `sys.path`. Its `sitecustomize` takes it off again."""
    folder = os.path.join("sfa_logging", *names)
    if not any(str(path).endswith(folder) for path in sys.path):
        sys.path.insert(0, os.path.join(os.path.dirname(__file__), folder))


if "SFA_REPLAY_SCRATCH" in os.environ:
    _put_on_path("_scratch", "startup")
_put_on_path("_capture", "children", "startup")
