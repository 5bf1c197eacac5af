"""Leads a Python's imports from the real folder into its copy, and refuses to change the real one.

That Python may be as old as 3.6 and may lack our package, so this imports nothing of ours.
"""

import json
import os
import re
import sys

_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each audit event that changes a file or moves into a folder, which arguments are its paths.
_PATH_ARGUMENTS = {
    "open": (0,),
    "os.chdir": (0,),
    "os.chmod": (0,),
    "os.link": (0, 1),
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rename": (0, 1),
    "os.rmdir": (0,),
    "os.symlink": (1,),
    "os.truncate": (0,),
    "shutil.rmtree": (0,),
    "sqlite3.connect": (0,),
    "subprocess.Popen": (2,),
}
_FOLLOWS_A_LINK = ("open", "os.chdir", "os.chmod", "os.truncate", "subprocess.Popen")
_COMMAND_ARGUMENT = {"subprocess.Popen": 1, "os.system": 0}
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_OUR_WRAPPERS = re.compile(
    r"_sfa_folder_guard|sitecustomize|portalocker|sfa_logging\.(_base\.process_w|_capture\.ch)"
)


class RealFolderGuard:
    """Keeps this process's own code away from the real folder. Our logs may still go there."""

    def __init__(self, folder: str, copy: str, root: str) -> None:
        self._folder = folder
        self._copy = copy
        self._report_path = os.path.join(root, "refused-paths")
        self._mention = re.compile(r"(?<![\w.-])" + re.escape(folder) + r"(?![\w-]|\.\w)")

    def _is_real(self, path: str) -> bool:
        return os.path.join(path, "").startswith(os.path.join(self._folder, ""))

    def _in_copy(self, path: str) -> str:
        """Return the copy of a folder or module, if it has one."""
        copy = self._copy + path[len(self._folder) :]
        if self._is_real(path) and (os.path.exists(copy) or os.path.exists(copy + ".py")):
            return copy
        return path

    def redirect_imports(self) -> None:
        """Point `sys.path` and editable installs to the copy, where they name the real folder."""
        sys.path[:] = [self._in_copy(path) for path in sys.path]
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable__"):  # the finders that setuptools writes
                mapping = getattr(module, "MAPPING", {})
                mapping.update({key: self._in_copy(path) for key, path in mapping.items()})
                for paths in getattr(module, "NAMESPACES", {}).values():
                    paths[:] = [self._in_copy(path) for path in paths]

    def audit(self, event: str, arguments: tuple) -> None:  # type: ignore[type-arg]
        """As an audit hook, report and refuse an operation that may change the real folder."""
        if event not in _PATH_ARGUMENTS and event not in _COMMAND_ARGUMENT:
            return
        if event == "open" and not arguments[2] & _WRITING_FLAGS:
            return
        path = self._real_path_among(event, arguments)
        if not path or _is_called_by_us():
            return
        if "__pycache__" not in path:
            with open(self._report_path, "ab") as report:
                report.write(os.fsencode(path) + b"\0")
        raise PermissionError(f"SFA_REPLAY: {path} is in the real folder, not in its scratch copy")

    def _real_path_among(self, event: str, arguments: tuple) -> str:  # type: ignore[type-arg]
        if event in _COMMAND_ARGUMENT:
            words = arguments[_COMMAND_ARGUMENT[event]]
            if isinstance(words, (str, bytes, os.PathLike)):
                words = [words]
            # A test's own interpreter may be in the folder, and running it changes nothing.
            texts = [os.fsdecode(word).replace(sys.executable, "") for word in words]
            if any(self._mention.search(text) for text in texts):
                return self._folder
        for position in _PATH_ARGUMENTS.get(event, ()):
            path = _resolved(arguments[position], event in _FOLLOWS_A_LINK)
            is_made_already = event == "os.mkdir" and os.path.isdir(path)
            if self._is_real(path) and not is_made_already:
                return path
        return ""


def _resolved(path: object, follows_a_link: bool) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        return ""
    try:
        parent, name = os.path.split(os.fsdecode(path))
        if follows_a_link:
            return os.path.realpath(os.path.join(parent, name))
        return os.path.join(os.path.realpath(parent), name)
    except (OSError, ValueError):  # The operation itself will report that.
        return ""


def _is_called_by_us() -> bool:
    """Tell whether sfa_logging itself, and not the program, asked for the audited operation.

    The nearest caller decides that is neither the standard library nor a wrapper of ours.
    """
    frame = sys._getframe().f_back
    while frame:
        file = frame.f_code.co_filename
        is_standard = file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in file
        if not is_standard and not _OUR_WRAPPERS.match(frame.f_globals.get("__name__") or ""):
            return f"{os.sep}sfa_logging{os.sep}" in file
        frame = frame.f_back
    return False


def begin() -> None:
    """Guard each real folder that the scratch copy stands for, and that no mount hides."""
    place = json.loads(os.environ.get("SFA_REPLAY_SCRATCH") or "{}")
    for folder in place.get("exposed", ()):
        guard = RealFolderGuard(folder, place["copy"], place["root"])
        guard.redirect_imports()
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(guard.audit)
