"""The many ways in which a model, a shell or a tool writes the path of one folder."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from sfa_logging._base.scratch_place import is_inside

_SPECIAL_TO_A_SHELL = re.compile(r"[^\w/.,:@%+=-]")
_HOME_SPELLINGS = ("~", "$HOME", "${HOME}", '"$HOME"')
# `/app` begins no path in `src/app`, `./app` or `$(pwd)/app`. It does after an escaped line break,
# and after a one-letter option, as in `-I/app`.
_PATH_START = r"(?:(?<![\w.~*)}-])|(?<=\\[nrt])|(?<=\s-[A-Za-z]))"
_PATH_END = r"(?![\w-]|\.\w)"


class FolderMove(NamedTuple):
    """A folder that was at one path, and is now to be found at another."""

    old: str
    new: str


def _with_backslashes(path: str) -> str:
    return _SPECIAL_TO_A_SHELL.sub(r"\\\g<0>", path)


def _with_quoted_names(mark: str) -> Callable[[str], str]:
    def spell(path: str) -> str:
        names = []
        for name in path.split("/"):
            if _SPECIAL_TO_A_SHELL.search(name):
                name = mark + name + mark
            names.append(name)
        return "/".join(names)

    return spell


_SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda path: path,
    _with_backslashes,  # /home/me/My\ Work
    lambda path: path.replace(" ", "\\ "),
    _with_quoted_names('"'),  # /home/me/"My Work"
    _with_quoted_names("'"),
    lambda path: path.replace("'", "'\\''"),  # inside single quotes
    lambda path: quote(os.fsencode(path), safe="/:\\"),  # /home/me/My%20Work
)
# A tool's arguments are JSON inside a string.
_JSON_SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda text: text,
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
)


def _with_slashes(path: str) -> str:
    return path.replace("\\", "/")


def _with_drive_in_other_case(path: str) -> str:
    return path[:1].swapcase() + path[1:]


def _as_in_git_bash(path: str) -> str:
    """Spell ``C:\\Users`` as ``/c/Users``."""
    return re.sub(r"^(\w):", lambda drive: f"/{drive[1].lower()}", _with_slashes(path))


class FolderSpellings:
    """Each spelling of some folders that have moved, and the one that takes its place.

    A replaced text comes back in the program's next request, where it has to be turned into the
    recorded one again. So no two old spellings get the same new one.
    """

    def __init__(self, moves: Iterable[FolderMove], old_home: str = "") -> None:
        self.moves = [move for move in moves if move.old != move.new]
        self.new_for: dict[str, str] = {}
        self._old_for: dict[str, str] = {}
        self._old_home = old_home
        for move in self.moves:
            self._add_move(move)
        for move in self.moves:  # The record may be a replay's, whose answers we had spelt so.
            self._add(_same_place_spelt_longer(move.old), move.new, _SPELLINGS[0])
        self._old_pattern = _any_of(self.new_for)
        self._new_pattern = _any_of(self._old_for)
        self._restored: dict[str, str] = {}

    def _add_move(self, move: FolderMove) -> None:
        for old, new in self._starting_points(move):
            for spell in _SPELLINGS:
                self._add(old, new, spell)
        if len(re.findall(r"[/\\]", move.old)) > 1:  # `-app` may as well be an option.
            self._add(move.old, move.new, _as_one_name)
        if is_inside(move.new, move.old):  # It must not be taken for a path in the old folder.
            self.new_for[move.new] = move.new

    def _starting_points(self, move: FolderMove) -> list[FolderMove]:
        """Return a move as written from the root, the home folder and the folder above."""
        paths = [move]
        if not move.old.startswith("/"):  # Windows has several spellings of the root.
            for spell in (_with_slashes, _with_drive_in_other_case, _as_in_git_bash):
                paths.append(FolderMove(spell(move.old), spell(move.new)))
        if self._old_home.startswith("/") and move.old.startswith("/"):
            old_way = _way_from_home(move.old, self._old_home)
            new_way = _way_from_home(move.new, os.path.expanduser("~"))
            paths += [FolderMove(home + old_way, home + new_way) for home in _HOME_SPELLINGS]
        old_name = os.path.basename(move.old)
        new_name = os.path.basename(move.new)
        if old_name != new_name:
            paths.append(FolderMove(f"../{old_name}", f"../{new_name}"))
        return paths

    def _add(self, old: str, new: str, spell: Callable[[str], str]) -> None:
        """Pair one spelling of two paths, plain and in JSON. A taken new one gets a ``/./``."""
        for as_json in _JSON_SPELLINGS:
            old_text = as_json(_spell_after_home(old, spell))
            new_path = new
            new_text = as_json(_spell_after_home(new_path, spell))
            if old_text in self.new_for:
                self._old_for.setdefault(new_text, old_text)
                continue
            while new_text in self._old_for:
                new_path = _same_place_spelt_longer(new_path)
                new_text = as_json(_spell_after_home(new_path, spell))
            self.new_for[old_text] = new_text
            self._old_for[new_text] = old_text

    def find_old(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Yield where each old folder starts and ends in a text, and what is to replace it."""
        for found in self._old_pattern.finditer(text):
            yield found.start(), found.end(), self.new_for[found[0]]

    def to_new(self, text: str) -> str:
        """Put the new folders in the place of the old ones."""
        return self._old_pattern.sub(lambda found: self.new_for[found[0]], text)

    def to_old(self, value: Any) -> Any:
        """Return a JSON value with the old folders in the place of the new ones."""
        if isinstance(value, dict):
            return {self.to_old(key): self.to_old(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.to_old(item) for item in value]
        if not isinstance(value, str):
            return value
        if value not in self._restored:  # Each request repeats the texts of the one before.
            restored = self._new_pattern.sub(lambda found: self._old_for[found[0]], value)
            self._restored[value] = restored
        return self._restored[value]

    def old_folder_in(self, text: str) -> str | None:
        """Return an old folder that a text still leads into, however it is spelt."""
        for move in self.moves:
            if leads_into(text, move.old, self._old_home, except_into=move.new):
                return move.old
        return None


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    if not longest_first:
        return re.compile("(?!)")
    choices = "|".join(re.escape(text) for text in longest_first)
    first_characters = re.escape("".join({text[0] for text in longest_first}))
    return re.compile(f"(?=[{first_characters}]){_PATH_START}(?:{choices}){_PATH_END}")


def _as_one_name(path: str) -> str:
    """Spell a path as ``-home-me-repo``, as some agents name their folder for a project."""
    return re.sub(r"[^A-Za-z0-9]", "-", path)


def _spell_after_home(path: str, spell: Callable[[str], str]) -> str:
    """Spell a path, but leave a leading ``~`` or ``$HOME`` for the shell to expand."""
    first, slash, rest = path.partition("/")
    if first in _HOME_SPELLINGS:
        return first + spell(slash + rest)
    return spell(path)


def _way_from_home(path: str, home: str) -> str:
    """Return what leads to a path when it is appended to the home folder."""
    home = home.rstrip("/")
    if path.startswith(home + "/"):
        return path.removeprefix(home)
    depth = max(home.count("/"), os.path.realpath(home).count("/"))
    return "/.." * depth + path


def _same_place_spelt_longer(path: str) -> str:
    """Spell ``/a/b`` as ``/a/./b``."""
    parent, name = os.path.split(path)
    return os.path.join(parent, ".", name)


def leads_into(text: str, folder: str, home: str = "", except_into: str = "") -> bool:
    """Tell whether a text names a folder, once its quotes, escapes and dots are taken out."""
    is_windows_path = not folder.startswith("/")
    plain = _without_escapes(text, is_windows_path)
    if home:
        plain_home = _without_escapes(home, is_windows_path)
        plain = re.sub(r"(~|\$HOME|\$\{HOME\})(?=/)", lambda found: plain_home, plain)
    plain = _without_dots(plain)
    target = _without_escapes(folder, is_windows_path)
    if target not in plain:
        return False
    exception = _without_escapes(except_into, is_windows_path)
    if target in exception:
        plain = re.sub(re.escape(exception) + _PATH_END, " ", plain)
    return bool(re.search(_PATH_START + re.escape(target) + _PATH_END, plain))


def _without_escapes(text: str, is_windows_path: bool) -> str:
    text = re.sub(r"\\+u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), unquote(text))
    if is_windows_path:
        text = re.sub(r"[\"'^]|[\\`]+(?= )", "", text)  # as cmd, bash and PowerShell escape
        text = re.sub(r"\\+", "/", text).lower()
        return re.sub(r"(?<![\w.])(?:/mnt|/cygdrive)?/([a-z])/", r"\1:/", text)
    text = re.sub(r"\\+[nrt]", " ", text)
    return re.sub(r"[\\\"']", "", text)


def _without_dots(text: str) -> str:
    """Resolve ``//``, ``/./`` and ``/../`` in all the paths of a text."""
    names: list[str] = []
    for name in text.split("/"):
        if name == ".." and len(names) > 1 and not names[-1].endswith("."):
            names.pop()
        elif name not in ("", ".") or not names:
            names.append(name)
    return "/".join(names)
