"""Every setting, and where its value comes from.

Highest first: command-line flag, environment variable, argument in code, shared config, default.
A wrong value in code raises. One in the environment or the config warns and is passed over.
"""

from __future__ import annotations

import json
import os
import sys

from sfa_logging._base import YES
from sfa_logging._base.diagnostics import warn
from sfa_logging._base.process_wide import ProcessWide

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

MEGABYTE = 1 << 20
DEFAULT_LOG = "~/.local/share/single-file-agents/logs/executions.jsonl"
_DEFAULT_CONFIG = "~/.config/single-file-agents/config.json"
_LARGEST_CONFIG = 4 * MEGABYTE


def as_path(value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)) or not os.fspath(value) or "\0" in str(value):
        raise ValueError("a path")
    try:
        os.fsencode(value)
    except UnicodeEncodeError:
        raise ValueError("a path that this locale can spell") from None
    path: str = os.path.expanduser(value)
    try:
        return os.path.abspath(path)
    except FileNotFoundError:  # The working folder is gone; using the path will report it.
        return path


# Key under `logging` in the shared config: the kind of its value, and its default.
KEYS: dict[str, tuple[str, Any]] = {
    "file": ("path", None),
    "maxSizeMB": ("megabytes", 50),
    "retainCount": ("count", 5),
    "lockWrites": ("switch", False),
    "secretPatterns": ("patterns", ()),
    "record": ("switch", False),
    "level": ("level", 20),  # info
    "keepRecordedMB": ("megabytes", None),
    "keepRecordedDays": ("number", None),
    "capture": ("switch", True),
    "captureOutput": ("switch", False),
    "prices": ("object", {}),
    "resultDir": ("path", None),
    "resultLogDir": ("path", None),
    "sessionDir": ("path", None),
    "captureRequests": ("switch", True),
    "captureEvents": ("switch", False),
    "format": ("format", "text"),
    "checkpointDir": ("path", None),
    "codeSnapshot": ("switch", True),
    "inlineCode": ("switch", True),
    "include": ("list", ()),
    "exclude": ("list", ()),
    "envAllow": ("list", ()),
    "maxCostUsd": ("number", None),
    "maxCalls": ("count", None),
    "debug": ("switch", False),
}
_OTHER_NAMES = {"maxSizeMB": "maxSize", "retainCount": "retainFiles", "sessionDir": "fileDirectory"}


class SettingSources(ProcessWide):
    """What this process was told, already parsed."""

    def __init__(self) -> None:
        self.flags: dict[str, Any] = {}  # on the command line
        self.keywords: dict[str, Any] = {}  # to `configure()`
        self.configs: dict[object, dict[str, Any]] = {}
        self.log_in_use: str | None = None


def get(key: str, argument: object = None) -> Any:
    """Return the value of a setting. `argument` is what a handler was given for it, if anything."""
    flags, keywords = SettingSources.get().flags, SettingSources.get().keywords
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
        return _read(key, value)
    except ValueError as expected:
        raise ValueError(f"{key} must be {expected}, not {value!r}") from None


def _read(key: str, value: object) -> Any:
    kind = KEYS[key][0]
    if kind == "path":
        return as_path(value)
    from sfa_logging._base import setting_values

    return getattr(setting_values, f"as_{kind}")(value)


def log_path(argument: object = None) -> str:
    return get("file", argument) or as_path(DEFAULT_LOG)


def own_log() -> str:
    """Return the log that this process writes to, or would write to."""
    return SettingSources.get().log_in_use or log_path()


def path_variables() -> dict[str, str]:
    """Return our variables that hold a path, made absolute, so that they survive a `chdir`."""
    names = [name for key in KEYS if KEYS[key][0] == "path" for name in _variables(key)]
    return {
        name: as_path(value)
        for name in (*names, "SFA_CONFIG")
        if (value := os.environ.get(name, "").strip())
    }


def logging_is_off() -> bool:
    """Tell whether the command line or the environment asks for no log at all."""
    arguments = sys.argv[1:]
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return "--no-log" in options or os.environ.get("SFA_NO_LOG", "").strip().lower() in YES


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
            return _read(key, value)
        except ValueError as expected:
            warn(f"ignoring {source}: expected {expected}, found {repr(value)[:80]}")
    return None


def _config_path() -> str:
    return as_path(os.environ.get("SFA_CONFIG", "").strip() or _DEFAULT_CONFIG)


def shared_config() -> dict[str, Any]:
    """Return the config file that all agents share. It is read once."""
    configs = SettingSources.get().configs
    place = os.environ.get("SFA_CONFIG"), os.environ.get("HOME")
    if place not in configs:
        try:
            configs[place] = _read_config(_config_path())
        except (OSError, ValueError, RecursionError) as error:
            configs[place] = {}
            if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
                warn(f"ignoring the config file {_config_path()}: {error}")
    return configs[place]


def _read_config(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        content = file.read(_LARGEST_CONFIG + 1)
    if len(content) > _LARGEST_CONFIG:
        raise ValueError(f"it is larger than {_LARGEST_CONFIG // MEGABYTE} MB")
    config = json.loads(content) if content.strip() else {}
    if not isinstance(config, dict) or not isinstance(config.get("logging") or {}, dict):
        raise ValueError('expected an object such as {"logging": {...}}')
    return config
