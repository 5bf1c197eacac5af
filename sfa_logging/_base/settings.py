"""Every setting, and where its value comes from.

Highest first: command-line flag, environment variable, argument in code, shared config, default.
A wrong value in code raises. One in the environment or the config warns and is passed over.
"""

from __future__ import annotations

import json
import os
import re
import sys

from sfa_logging._base.diagnostics import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

TRACE = 5
MEGABYTE = 1 << 20
DEFAULT_LOG = "~/.local/share/single-file-agents/logs/executions.jsonl"
_DEFAULT_CONFIG = "~/.config/single-file-agents/config.json"
_LARGEST_CONFIG = 4 * MEGABYTE

_YES = ("1", "true", "yes", "on")
_NO = ("0", "false", "no", "off")
# The numbers of `logging`, which commands that only read the log need not import.
_LEVELS = {
    "off": 51,
    "error": 40,
    "warn": 30,
    "warning": 30,
    "info": 20,
    "debug": 10,
    "trace": TRACE,
}


def as_path(value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)) or not os.fspath(value) or "\0" in str(value):
        raise ValueError("a path")
    path: str = os.path.expanduser(value)
    try:
        return os.path.abspath(path)
    except FileNotFoundError:  # The working folder is gone; using the path will report it.
        return path


def _as_number(value: Any) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = -1
    if not 0 <= number < sys.maxsize:
        raise ValueError("a number of 0 or more, such as 10 or 0.5")
    return number


def _as_megabytes(value: Any) -> float:
    return _as_number(str(value).upper().strip().removesuffix("MB"))


def _as_count(value: Any) -> int:
    number = _as_number(value)
    if number % 1:
        raise ValueError("a whole number")
    return int(number)


def _as_switch(value: Any) -> bool:
    return _one_of(value, _YES + _NO) in _YES


def _as_level(value: Any) -> int:
    if type(value) is int:
        return value
    return _LEVELS[_one_of(value, tuple(_LEVELS))]


def _as_format(value: Any) -> str:
    return _one_of(value, ("text", "json"))


def _one_of(value: Any, choices: tuple[str, ...]) -> str:
    word = str(value).strip().lower()
    if word not in choices:
        raise ValueError(f"one of {', '.join(choices)}")
    return word


def _as_list(value: Any) -> list[str]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, (list, tuple)) or not all(isinstance(item, str) for item in items):
        raise ValueError("a list of strings")
    return [item.strip() for item in items if item.strip()]


def _as_patterns(value: Any) -> list[str]:
    # A comma can be part of a pattern, so a string is one pattern.
    given = [value] if isinstance(value, (str, re.Pattern)) else value
    if isinstance(given, (list, tuple)):
        given = [_with_flags(one) if isinstance(one, re.Pattern) else one for one in given]
    patterns = _as_list(given)
    try:
        for pattern in patterns:
            re.compile(pattern)
    except re.error as error:
        raise ValueError(f"regular expressions ({error})") from None
    return patterns


def _with_flags(pattern: re.Pattern[str]) -> str:
    flags = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE}
    letters = "".join(letter for letter, flag in flags.items() if pattern.flags & flag)
    return f"(?{letters}){pattern.pattern}" if letters else pattern.pattern


def _as_object(value: Any) -> dict[str, Any]:
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError("a JSON object")
    return parsed


# Key under `logging` in the shared config: how to read it, and its default.
KEYS: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "file": (as_path, None),
    "maxSizeMB": (_as_megabytes, 50),
    "retainCount": (_as_count, 5),
    "lockWrites": (_as_switch, False),
    "secretPatterns": (_as_patterns, ()),
    "record": (_as_switch, False),
    "level": (_as_level, _LEVELS["info"]),
    "capture": (_as_switch, True),
    "prices": (_as_object, {}),
    "resultDir": (as_path, None),
    "resultLogDir": (as_path, None),
    "sessionDir": (as_path, None),
    "captureRequests": (_as_switch, True),
    "captureEvents": (_as_switch, False),
    "format": (_as_format, "text"),
    "checkpointDir": (as_path, None),
    "codeSnapshot": (_as_switch, True),
    "inlineCode": (_as_switch, True),
    "include": (_as_list, ()),
    "exclude": (_as_list, ()),
    "envAllow": (_as_list, ()),
}
_OTHER_NAMES = {"maxSizeMB": "maxSize", "retainCount": "retainFiles", "sessionDir": "fileDirectory"}

# What `configure()` was given, already parsed: from the command line, and as keywords.
flags: dict[str, Any] = {}
keywords: dict[str, Any] = {}
_configs: dict[object, dict[str, Any]] = {}


def get(key: str, argument: object = None) -> Any:
    """Return the value of a setting. `argument` is what a handler was given for it, if anything."""
    given = keywords.get(key) if argument is None else parse(key, argument)
    if key in flags:
        return flags[key]
    value = _first_valid(key, _from_environment(key))
    if value is None:
        value = given
    if value is None:
        value = _first_valid(key, _from_config(key))
    return KEYS[key][1] if value is None else value


def parse(key: str, value: object) -> Any:
    """Read a value that was given in code."""
    try:
        return KEYS[key][0](value)
    except ValueError as expected:
        raise ValueError(f"{key} must be {expected}, not {value!r}") from None


def log_path(argument: object = None) -> str:
    return get("file", argument) or as_path(DEFAULT_LOG)


def path_variables() -> dict[str, str]:
    """Return our variables that hold a path, made absolute, so that they survive a `chdir`."""
    names = [name for key in KEYS if KEYS[key][0] is as_path for name in _variables(key)]
    return {
        name: as_path(value)
        for name in (*names, "SFA_CONFIG")
        if (value := os.environ.get(name, "").strip())
    }


def logging_is_off() -> bool:
    """Tell whether the command line or the environment asks for no log at all."""
    arguments = sys.argv[1:]
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return "--no-log" in options or os.environ.get("SFA_NO_LOG", "").strip().lower() in _YES


def _spellings(key: str) -> tuple[str, ...]:
    return (key, _OTHER_NAMES[key]) if key in _OTHER_NAMES else (key,)


def _variables(key: str) -> list[str]:
    names = [f"SFA_LOGGING_{spelling.upper()}" for spelling in _spellings(key)]
    return ["SFA_LOG_FILE", *names] if key == "file" else names


def _from_environment(key: str) -> Iterator[tuple[str, Any]]:
    for name in _variables(key):
        yield name, os.environ.get(name, "").strip()


def _from_config(key: str) -> Iterator[tuple[str, Any]]:
    section = shared_config().get("logging") or {}
    for spelling in _spellings(key):
        if spelling in section:
            yield f"logging.{spelling} in {_config_path()}", section[spelling]


def _first_valid(key: str, candidates: Iterator[tuple[str, Any]]) -> Any:
    for source, value in candidates:
        if value is None or value == "":
            continue
        try:
            return KEYS[key][0](value)
        except ValueError as expected:
            warn(f"ignoring {source}: expected {expected}, found {repr(value)[:80]}")
    return None


def _config_path() -> str:
    return as_path(os.environ.get("SFA_CONFIG", "").strip() or _DEFAULT_CONFIG)


def shared_config() -> dict[str, Any]:
    """Return the config file that all agents share. It is read once."""
    place = os.environ.get("SFA_CONFIG"), os.environ.get("HOME")
    if place not in _configs:
        try:
            _configs[place] = _read_config(_config_path())
        except (OSError, ValueError, RecursionError) as error:
            _configs[place] = {}
            if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
                warn(f"ignoring the config file {_config_path()}: {error}")
    return _configs[place]


def _read_config(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        content = file.read(_LARGEST_CONFIG + 1)
    if len(content) > _LARGEST_CONFIG:
        raise ValueError(f"it is larger than {_LARGEST_CONFIG // MEGABYTE} MB")
    config = json.loads(content) if content.strip() else {}
    if not isinstance(config, dict) or not isinstance(config.get("logging") or {}, dict):
        raise ValueError('expected an object such as {"logging": {...}}')
    return config
