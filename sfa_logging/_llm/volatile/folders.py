"""The working, home and temporary folders of two runs, and how to find them in a text."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

_SEPARATOR = r"(?:/|\\+)"
_USUAL_TEMP = (
    r"(?:/private)?(?:/var/folders/\w+/\w+/T|(?:/var)?/tmp)"
    r"|[A-Z]:\\+Users\\+[^\\\n]{1,64}\\+AppData\\+Local\\+Temp"
)
_PYTEST = rf"(?:{_SEPARATOR}pytest-of-[\w.-]+{_SEPARATOR}pytest-\d+(?:{_SEPARATOR}popen-gw\d+)?)?"
_NAME_IN_TEMP = rf"{_PYTEST}{_SEPARATOR}[\w.-]*\w"


class Places(NamedTuple):
    """A process's working, home and temporary folders. An unknown one is an empty text."""

    cwd: str = ""
    home: str = ""
    temp: str = ""

    @classmethod
    def of(cls, process: dict[str, Any]) -> Places:
        """Read them from a journal's description of a process."""
        paths = []
        for name in cls._fields:
            path = process.get(name)
            if not isinstance(path, str):
                path = ""
            paths.append(path.rstrip("/\\"))
        return cls(*paths)


class RunFolders:
    """The folders of an earlier run and of a later one.

    `new_name` is the name of the later run's working folder, if its path has been replaced by the
    earlier one's in all that is compared.
    """

    def __init__(self, old: Places, new: Places, new_name: str = "") -> None:
        self._moves = {
            (_unescaped(old.cwd), _unescaped(new.cwd)),
            (_unescaped(old.home), _unescaped(new.home)),
        }
        self._temps = {old.temp, new.temp} - {""}
        self._own = {old.cwd, new.cwd, old.home, new.home} - {""} - self._temps
        self._unescaped_own = {_unescaped(path) for path in self._own}
        self.names = name_of(old.cwd), new_name or name_of(new.cwd)

    def is_own(self, path: str) -> bool:
        """Tell whether a path is the working or home folder of either run."""
        return _unescaped(path) in self._unescaped_own

    def has_moved(self, old: str, new: str) -> bool:
        """Tell whether the paths are the two working folders, or the two home folders."""
        return (_unescaped(old), _unescaped(new)) in self._moves

    def path_pattern(self) -> str:
        """Return a pattern for these folders, and for what is directly in a temporary one."""
        patterns = []
        for path in sorted(self._temps | self._own, key=len, reverse=True):
            if re.fullmatch(_USUAL_TEMP, path):
                continue
            with_any_escaping = re.sub(r"(?:\\\\)+", r"\\\\+", re.escape(path))
            if path in self._temps:
                patterns.append(with_any_escaping + _NAME_IN_TEMP)
            else:
                patterns.append(with_any_escaping + r"(?![\w-])")
        patterns.append(f"(?:{_USUAL_TEMP}){_NAME_IN_TEMP}")
        return "|".join(patterns)

    def name_pattern(self) -> str:
        """Return a pattern for the working folders' names, where a longer path has one."""
        if not all(self.names) or self.names[0] == self.names[1]:
            return "(?!)"  # This matches nothing.
        either = "|".join(re.escape(name) for name in self.names)
        return rf"(?<=[/\\])(?:{either})(?![\w-]|\.\w)"


def name_of(path: str) -> str:
    """Return the last part of a path from any system."""
    return re.split(_SEPARATOR, path)[-1]


def _unescaped(path: str) -> str:
    """Undo the doubling of backslashes in JSON."""
    return re.sub(r"\\+", r"\\", path)
