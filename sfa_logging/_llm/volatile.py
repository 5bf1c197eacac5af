"""The values in a request that change from run to run by themselves."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from string import digits
from typing import Any, NamedTuple

from sfa_logging._llm import moments
from sfa_logging._llm.moments import Clocks

# These kinds name a thing, so each old value has one new one. Answers are rewritten for them.
IDENTITIES = frozenset({"uuid", "path", "name", "port"})
USERS_OWN = "custom"
# After an escape, as in JSON that is itself inside a text, a letter is no part of a word.
WORD_START = r"(?:(?<![^\W_])|(?<=\\[nrt]))"

_SEPARATOR = r"(?:/|\\+)"
_USUAL_TEMP = (
    r"(?:/private)?(?:/var/folders/\w+/\w+/T|(?:/var)?/tmp)"
    r"|[A-Z]:\\+Users\\+[^\\\n]{1,64}\\+AppData\\+Local\\+Temp"
)
_PYTEST = rf"(?:{_SEPARATOR}pytest-of-[\w.-]+{_SEPARATOR}pytest-\d+(?:{_SEPARATOR}popen-gw\d+)?)?"
_NUMBER = r"\d+(?:\.\d+)?(?:e-\d+)?"
# A program makes up ids such as `ses_01JG7Q...` for its own work. Others may name a user's things.
_OWN_WORK = "|".join(
    rf"(?<=\b{prefix}_)"
    for prefix in ("ses", "sess", "session", "thread", "run", "job", "task", "agent", "tool")
)
_KINDS = {
    "uuid": r"(?:[0-9a-fA-F]{8}(?:(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    r"|[0-9a-f]{4}4[0-9a-f]{3}[89ab][0-9a-f]{15})"
    rf"|(?<=_)(?:{_OWN_WORK})(?=\d*[A-Za-z])(?=(?:[A-Za-z]*\d){{3}})[A-Za-z\d]{{20,40}})(?![^\W_])",
    "name": r"tmp(?:[a-z0-9_]{8}|\.[A-Za-z0-9]{10})(?![^\W_])",
    "port": r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]):\d{2,5}\b",
    "address": r"(?<=at )0x[0-9a-fA-F]{6,16}\b",
    "pid": r"(?:P[PG]?ID|p[pg]?id|[Pp]rocess (?:ID|id))s?"
    r"""\\*["']?(?:: ?|[= ])\d{1,7}(?![^\W_]|[-.]\d)|(?<=\()node:\d+(?=\))""",
    "date": moments.DATE,
    "duration": rf"(?:\d+:\d\d:\d\d\.\d{{6}}(?<=\b0:\d\d:\d\d\.\d{{6}})"
    rf"|(?:\d+m ?)?{_NUMBER} ?(?:[mµun]?s|secs?|(?:milli)?seconds?)\b)",
    "time": moments.TIME,
    "weekday": moments.WEEKDAY,
    "timing": r"(?:elapsed|took|latency|duration|(?:run|wall|exec|execution)_?time)\w{0,12}"
    rf"""\\*["']?(?:: ?|=){_NUMBER}(?! ?[a-zµ:\d.])""",
}
_MEASURED = re.compile(
    r"(?:(?:took|taken|elapsed|latency|(?:run|wall|cpu|execution|total) ?time|real|user|sys)"
    r"(?: time)?(?:\W|\\t){0,4}"
    r"|(?:[a-z]ed|done|built|complete|tests?|errors?|warnings?) (?:in|after) )$",
    re.IGNORECASE,
)
_PERHAPS_MEASURED = re.compile(r"(?:\bin|\btime|duration|[(\[])\W{0,4}$", re.IGNORECASE)
_ASKED_FOR = re.compile(r"\b(?:be|get|gets) \w+ (?:in|after) $")
# What `ls -l` gives before a file's time, which every checkout or copy sets anew.
_LISTED = re.compile(r"[-dl](?:[-r][-w][-xsStT]){3}[.+@]? +\d+ +\S+ +\S+ +[\d.,]+[BKMG]? $")
# A bare `pid` may be that of a product, a patient or a passage.
_OF_A_PROCESS = re.compile(r"(?i)p[pg]id|node:|\b(?:process|server|background|daemon|worker)\b")
_BLOB = re.compile(r"(?:data:[\w/+.-]+;base64,)?[\w+/=-]{1000,}")


class Value(NamedTuple):
    kind: str
    text: str


class Places(NamedTuple):
    """A process's working, home and temporary folders, where they are known."""

    cwd: str = ""
    home: str = ""
    temp: str = ""

    @classmethod
    def of(cls, process: dict[str, Any]) -> Places:
        given = (process.get(name) for name in cls._fields)
        return cls(*(path.rstrip("/\\") if isinstance(path, str) else "" for path in given))


class Scanner:
    """Finds volatile values, in the recorded run and in this one alike."""

    def __init__(self, old: Places, new: Places, patterns: Iterable[str] = ()) -> None:
        self._own = [re.compile(pattern) for pattern in patterns]
        self._moves = {_plain(old.cwd, new.cwd), _plain(old.home, new.home)}
        temps = {old.temp, new.temp} - {""}
        folders = {old.cwd, new.cwd, old.home, new.home} - {""} - temps
        self._folders = set(_plain(*folders))
        name = rf"{_PYTEST}{_SEPARATOR}[\w.-]*\w"
        paths = [
            re.sub(r"(?:\\\\)+", r"\\\\+", re.escape(path))
            + (name if path in temps else r"(?![\w-])")
            for path in sorted(temps | folders, key=len, reverse=True)
            if not re.fullmatch(_USUAL_TEMP, path)
        ]
        kinds = {"path": "|".join([*paths, f"(?:{_USUAL_TEMP}){name}"]), **_KINDS}
        either = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items())
        # The look-ahead spares most characters all the rest.
        start = rf"(?=[\d/\[A-Za-z]){WORD_START}(?:(?<=_)|(?![g-kmoqsuvx-z]))"
        self._find = re.compile(f"{start}(?:{either})").finditer

    def split(self, text: str) -> list[str | Value]:
        """Return a text as its volatile values and the stretches between them."""
        parts: list[str | Value] = [text]
        for pattern in self._own:
            parts = [
                piece
                for part in parts
                for piece in (_split_own(pattern, part) if isinstance(part, str) else [part])
            ]
        return [
            piece
            for part in parts
            for piece in (self._split(part) if isinstance(part, str) else [part])
        ]

    def _split(self, text: str) -> list[str | Value]:
        parts: list[str | Value] = []
        end = 0
        for found in () if _BLOB.fullmatch(text) else self._find(text):
            kind, start = str(found.lastgroup), found.start()
            before = text[max(0, start - 30) : start]
            if kind == "duration":
                kind = _kind_of_duration(found[0], before)
            elif kind == "date" and _LISTED.search(text, max(0, start - 120), start):
                kind = "time of a file"
            elif kind == "pid" and not _OF_A_PROCESS.search(before + found[0]):
                continue
            if kind:
                parts += text[end:start], Value(kind, found[0])
                end = found.end()
        return [*parts, text[end:]]

    def is_folder(self, path: str) -> bool:
        """Unlike a temporary path, the working or home folder may also be named on purpose."""
        return _plain(path)[0] in self._folders

    def may_become(self, old: Value, new: Value, clocks: Clocks) -> bool:
        """Tell whether a value can have changed so by itself."""
        match old.kind:
            case "date":
                return moments.doubt_about_date(old.text, new.text, clocks) is not None
            case "time":
                return moments.has_time_moved(old.text, new.text, clocks)
            case "weekday":
                return moments.has_weekday_moved(old.text, new.text, clocks)
            case "path" if _plain(old.text, new.text) not in self._moves:
                names = name_of(old.text), name_of(new.text)
                is_temporary = not self.is_folder(old.text) and not self.is_folder(new.text)
                return _are_made_up(*names) or (is_temporary and names[0] == names[1])
            case "name":
                return not re.fullmatch(r"(tmp_[a-z_]+\d?){2}", old.text + new.text)
            case "pid":
                return old.text.rstrip(digits) == new.text.rstrip(digits)
            case "timing":
                labels = {re.sub(rf"{_NUMBER}$", "", value.text) for value in (old, new)}
                is_a_meeting = re.fullmatch(r"duration(?!_?ms)\D*\d+", old.text)
                return len(labels) == 1 and not is_a_meeting
            case "2 decimals" | "3 decimals":  # People write round numbers, and timers do not.
                return bool(re.search(rf"\.\d{{{old.kind[0]}}}|e-", f"{old.text} {new.text}"))
        return True


def name_of(path: str) -> str:
    return re.split(_SEPARATOR, path)[-1]


def _plain(*paths: str) -> tuple[str, ...]:
    """Undo the doubling of backslashes in JSON."""
    return tuple(re.sub(r"\\+", r"\\", path) for path in paths)


def _split_own(pattern: re.Pattern[str], text: str) -> list[str | Value]:
    parts: list[str | Value] = []
    end = 0
    for found in pattern.finditer(text):
        if found[0]:
            parts += text[end : found.start()], Value(USERS_OWN, found[0])
            end = found.end()
    return [*parts, text[end:]]


def _kind_of_duration(text: str, before: str) -> str:
    """`took 3s` was measured; `wait 3s` was not, and is no volatile value."""
    if ":" in text or (_MEASURED.search(before) and not _ASKED_FOR.search(before)):
        return "duration"
    if _PERHAPS_MEASURED.search(before):
        return "duration" if re.search("[mµun]s$", text) else "2 decimals"
    return "3 decimals"


def _are_made_up(old: str, new: str) -> bool:
    """Tell the names that `mkdtemp` and counters give from two that a person chose."""
    (old, old_type), (new, new_type) = os.path.splitext(old), os.path.splitext(new)
    if old == new == "tmp":  # as from the command `mktemp`
        return len(old_type) == len(new_type) > 6
    if old_type != new_type or old == new:
        return False
    if re.sub(r"\d+", "0", old) == re.sub(r"\d+", "0", new):
        return not old_type or bool(re.search(r"\d{3}", old))
    return len(old) == len(new) >= 8 and sum(map(str.__ne__, old, new)) >= 3
