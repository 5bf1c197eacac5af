"""Finding the running script, and the project that it belongs to."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sfa_logging._base.printable import is_binary_data
from sfa_logging._process import program_name
from sfa_logging._program import main_state

COMMAND_FILE = "_command.py"


@dataclass(frozen=True)
class Project:
    """The folder that a snapshot is taken from, and how the program in it was started.

    `root` is a real path. Unless `is_whole`, nothing in it but the script may be taken.
    """

    root: str
    is_whole: bool
    script: str | None = None  # with forward slashes, below the root
    module: str | None = None  # as given to `python -m`
    command: str | None = None  # as given to `python -c`

    def relative(self, path: str) -> str | None:
        """Return where a path is below the root, with forward slashes; None if it is outside."""
        inner = Path(path)
        if not inner.is_relative_to(self.root):
            return None
        return inner.relative_to(self.root).as_posix()


def find_project() -> Project:
    """Return the project of the running program."""
    module = _module()
    if main_state().lineage.is_wrapper:
        script = _wrapped_script()
    else:
        script = _script(module)
    if script is None:
        return _project_without_script(module)
    own_folder = script.parent
    while module and (own_folder / "__init__.py").is_file() and own_folder != own_folder.parent:
        own_folder = own_folder.parent  # `-m` finds a package only from the folder above it.
    root = _marked_folder(script.parent) or own_folder
    return Project(str(root), not _is_too_wide(root), script.relative_to(root).as_posix(), module)


def _project_without_script(module: str | None) -> Project:
    """For `python -c`, standard input and the like, look from the working folder."""
    here = Path(os.path.realpath(os.curdir))
    root = _marked_folder(here)
    is_whole = root is not None and not _is_too_wide(root)
    command = _command()
    return Project(str(root or here), is_whole, command and COMMAND_FILE, module, command)


def _module() -> str | None:
    """Return the name that was given to `python -m`, if one was."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if sys.argv[:1] == ["-m"] or (spec and sys.argv[:1] == [spec.origin]):
        return program_name()
    return None


def _script(module: str | None) -> Path | None:
    """Return the real path of the running script, if it is a file."""
    for path in _script_candidates(module):
        if os.path.isfile(path):
            return Path(os.path.realpath(path))
    return None


def _script_candidates(module: str | None) -> list[str]:
    if not sys.argv or sys.argv[0] in ("", "-", "-c", "-m"):
        # Under `-m` the package is still being imported, and `__main__` is not yet its module.
        package = (module or "").partition(".")[0]
        return [_file_of(package)]
    named = sys.argv[0]
    main = _file_of("__main__")
    # `__file__` is right after a `chdir`; the argument is right under a launcher such as pdb.
    if os.path.basename(main) == os.path.basename(named):
        return [main, named]
    return [named, os.path.join(named, "__main__.py"), main]


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__file__", None) or ""


def _wrapped_script() -> Path | None:
    """Under `sfa-log run`: the program, or what an interpreter is given in the working folder."""
    program, *arguments = (Path(os.path.realpath(word)) for word in sys.argv[:2])
    here = os.path.realpath(os.curdir)
    candidates = [program] + [path for path in arguments if path.is_relative_to(here)]
    for path in candidates:
        if _is_text_file(path):
            return path
    return None


def _is_text_file(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with open(path, "rb") as file:
                return not is_binary_data(file.read(8192))
    return False


def _command() -> str | None:
    """Return the code that was given to `python -c`, if any was."""
    if sys.argv[:1] != ["-c"] or len(sys.orig_argv) <= len(sys.argv):
        return None
    return sys.orig_argv[-len(sys.argv)].removeprefix("-c")


def _marked_folder(start: Path) -> Path | None:
    """Return the nearest folder at or above `start` that is marked as a project's root."""
    for folder in (start, *start.parents):
        if any(os.path.exists(folder / marker) for marker in ("pyproject.toml", ".git")):
            return folder
    return None


def _is_too_wide(folder: Path) -> bool:
    """Tell whether a folder is the file system's root or the home folder."""
    return folder == folder.parent or str(folder) == os.path.realpath(os.path.expanduser("~"))
