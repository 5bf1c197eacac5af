"""Finding the running script, and the project that it belongs to."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sfa_logging._journal.checkpoint import is_binary
from sfa_logging._process.lineage import program_name
from sfa_logging._run.program import main_state

COMMAND_FILE = "_command.py"


@dataclass(frozen=True)
class Project:
    """`root` is a real path. Unless `is_whole`, nothing in it but the script may be taken."""

    root: str
    is_whole: bool
    script: str | None = None  # with forward slashes, below the root
    module: str | None = None  # as given to `python -m`
    command: str | None = None  # as given to `python -c`

    def relative(self, path: str) -> str | None:
        """Return where a path is below the root, with forward slashes; None if it is outside."""
        inner = Path(path)
        return inner.relative_to(self.root).as_posix() if inner.is_relative_to(self.root) else None


def find_project() -> Project:
    module = _module()
    script = _wrapped_script() if main_state().lineage.is_wrapper else _script(module)
    if script is None:
        here = Path(os.path.realpath(os.curdir))
        root, command = _marked_folder(here), _command()
        is_whole = root is not None and not _is_too_wide(root)
        return Project(str(root or here), is_whole, command and COMMAND_FILE, module, command)
    own_folder = script.parent
    while module and (own_folder / "__init__.py").is_file() and own_folder != own_folder.parent:
        own_folder = own_folder.parent  # `-m` finds a package only from the folder above it.
    root = _marked_folder(script.parent) or own_folder
    return Project(str(root), not _is_too_wide(root), script.relative_to(root).as_posix(), module)


def _module() -> str | None:
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    is_module = sys.argv[:1] == ["-m"] or (spec and sys.argv[:1] == [spec.origin])
    return program_name() if is_module else None


def _script(module: str | None) -> Path | None:
    named = sys.argv[0] if sys.argv else ""
    main = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    # `__file__` is right after a `chdir`; the argument is right under a launcher such as pdb.
    is_launched = os.path.basename(main) != os.path.basename(named)
    candidates = [named, os.path.join(named, "__main__.py"), main] if is_launched else [main, named]
    if named in ("", "-", "-c", "-m"):
        # Under `-m` the package is still being imported, and `__main__` is not yet its module.
        package = sys.modules.get((module or "").partition(".")[0])
        candidates = [getattr(package, "__file__", None) or ""]
    return next((Path(os.path.realpath(path)) for path in candidates if os.path.isfile(path)), None)


def _wrapped_script() -> Path | None:
    """Under `sfa-log run`: the program, or what an interpreter is given in the working folder."""
    program, *arguments = (Path(os.path.realpath(word)) for word in sys.argv[:2])
    here = os.path.realpath(os.curdir)
    for path in (program, *(each for each in arguments if each.is_relative_to(here))):
        with suppress(OSError):
            if path.is_file():
                with open(path, "rb") as file:
                    if not is_binary(file.read(8192)):
                        return path
    return None


def _command() -> str | None:
    if sys.argv[:1] != ["-c"] or len(sys.orig_argv) <= len(sys.argv):
        return None
    return sys.orig_argv[-len(sys.argv)].removeprefix("-c")


def _marked_folder(start: Path) -> Path | None:
    for folder in (start, *start.parents):
        if any(os.path.exists(folder / marker) for marker in ("pyproject.toml", ".git")):
            return folder
    return None


def _is_too_wide(folder: Path) -> bool:
    return folder == folder.parent or str(folder) == os.path.realpath(os.path.expanduser("~"))
