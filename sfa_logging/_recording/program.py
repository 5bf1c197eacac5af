"""What can be told about the running program without asking it."""

from __future__ import annotations

import os
import sys


def program_name() -> str | None:
    """Return the script's name without its extension or the `-m` module; None under `-c`."""
    script = sys.argv[0] if sys.argv else ""
    module = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "__main__")
    if script == "-m" and len(sys.orig_argv) >= len(sys.argv):
        # Its package is still being imported, so only the command line names it.
        module = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    if module not in ("__main__", "__mp_main__"):
        return module.removesuffix(".__main__")
    if script in ("", "-", "-c", "-m"):
        return None
    folder, name = os.path.split(os.path.normpath(script))
    name = os.path.splitext(name)[0]
    return (os.path.basename(folder) or None) if name == "__main__" else name


def program_version() -> str:
    version = getattr(sys.modules.get("__main__"), "__dict__", {}).get("__version__")
    return str(version) if isinstance(version, (str, int, float)) else "unknown"


def is_worker() -> bool:
    """Tell whether `multiprocessing` started this process as part of another's run."""
    process = sys.modules.get("multiprocessing.process")
    if process is None:
        return False
    # A spawned worker imports the main module again before it learns of its parent.
    is_starting = getattr(process.current_process(), "_inheriting", False)
    is_fork_server = any(
        "from multiprocessing.forkserver import main" in argument for argument in sys.orig_argv
    )
    return is_starting or is_fork_server or process.parent_process() is not None
