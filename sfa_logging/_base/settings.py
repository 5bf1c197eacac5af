"""Every setting, and where its value comes from.

Highest first: command-line flag, environment variable, argument in code, what a recorded caller
has passed on, shared config, default.
A wrong value in code raises. One in the environment or the config warns and is passed over.
"""

from __future__ import annotations

import json
import os
import sys

from sfa_logging._base import YES
from sfa_logging._base.runtime import ProcessWide, warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MEGABYTE = 1 << 20
REPLAY_VARIABLE = "SFA_REPLAY"  # names the run that answers this process's LLM calls
RECORDING_VARIABLE = "SFA_RECORDING"  # what a recorded process passes on; see `children.passing`
SCRATCH_PLACE_VARIABLE = "SFA_REPLAY_SCRATCH"  # set inside a scratch copy; see `ScratchPlace`
DEFAULT_LOG = "~/.local/share/single-file-agents/logs/executions.jsonl"
NO_LOG_VARIABLE = "SFA_NO_LOG"
_DEFAULT_CONFIG = "~/.config/single-file-agents/config.json"
_LARGEST_CONFIG = 4 * MEGABYTE

# Each key under `logging` in the shared config, with the kind of its value and its default.
# The kind "count" is parsed by `setting_values.as_count`, and so on.
KEYS: dict[str, tuple[str, Any]] = {
    "file": ("path", None),
    "maxSizeMB": ("megabytes", 50),
    "retainCount": ("count", 5),
    "lockWrites": ("switch", False),
    "secretPatterns": ("patterns", ()),
    "record": ("switch", False),
    "recordContent": ("switch", True),
    "recordFiles": ("switch", None),  # None: only inside a git work tree
    "workFolder": ("path", None),
    "level": ("level", 20),  # info
    "keepRecordedMB": ("megabytes", None),
    "keepRecordedDays": ("number", None),
    "capture": ("switch", True),
    "captureOutput": ("switch", None),  # None: only under a launcher
    "captureHosts": ("list", ()),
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

# The settings that say where we write. In a scratch copy, they still lead to the real places.
OUTPUT_FOLDER_KEYS = ("resultDir", "resultLogDir", "sessionDir", "checkpointDir")
_OUTPUT_KEYS = ("file", *OUTPUT_FOLDER_KEYS)

# The names under which other tools that share the config know the same settings.
OTHER_NAMES = {
    "maxSizeMB": "maxSize",
    "retainCount": "retainFiles",
    "sessionDir": "fileDirectory",
    "level": "logLevel",
    "format": "logFormat",
}


class SettingSources(ProcessWide):
    """The settings that this process was given, already parsed."""

    def __init__(self) -> None:
        self.flags: dict[str, Any] = {}  # from the command line
        self.keywords: dict[str, Any] = {}  # from `configure()`
        self.configs: dict[object, dict[str, Any]] = {}  # the shared configs that have been read
        self.log_in_use: str | None = None
        try:
            self.inherited = dict(json.loads(os.environ.get(RECORDING_VARIABLE, "{}")))
        except (ValueError, TypeError):
            self.inherited = {}


def get(key: str, argument: object = None) -> Any:
    """Return the value of a setting. `argument` is what a handler was given for it, if anything."""
    sources = SettingSources.get()
    from_code = sources.keywords.get(key)
    if argument is not None:
        from_code = parse(key, argument)  # A wrong argument raises, even if another source wins.

    if key in sources.flags:
        return sources.flags[key]
    from_environment = _from_environment(key)
    if from_environment is not None:
        return from_environment
    if from_code is not None:
        return from_code
    if key in sources.inherited:
        return sources.inherited[key]
    from_config = _from_config(key)
    if from_config is not None:
        return from_config
    _kind, default = KEYS[key]
    return default


def parse(key: str, value: object) -> Any:
    """Parse a value that was given in code, or raise a `ValueError` that names the setting."""
    try:
        return _convert(key, value)
    except ValueError as expected:
        raise ValueError(f"{key} must be {expected}, not {value!r}") from None


def log_path(argument: object = None) -> str:
    """Return the execution log that the settings name."""
    return get("file", argument) or as_path(DEFAULT_LOG)


def own_log() -> str:
    """Return the log that this process writes to, or would write to."""
    return SettingSources.get().log_in_use or log_path()


def path_variables() -> dict[str, str]:
    """Return our variables that hold a path, made absolute, so that they survive a `chdir`."""
    names = ["SFA_CONFIG"]
    for key, (kind, _default) in KEYS.items():
        if kind == "path":
            names += _variable_names(key)
    variables = {}
    for name in names:
        value = os.environ.get(name, "").strip()
        if value:
            variables[name] = as_path(value)
    return variables


def output_variable_names() -> list[str]:
    """Return the names of our variables that say where we write."""
    names = []
    for key in _OUTPUT_KEYS:
        names += _variable_names(key)
    return names


def real_place(path: str) -> str:
    """Return a path that leads to the real file, even in a replay's scratch copy of its folder."""
    place = os.environ.get(SCRATCH_PLACE_VARIABLE)
    if not place:
        return path
    from sfa_logging._base.scratch_place import ScratchPlace

    return ScratchPlace.from_text(place).real_place(path)


def is_replaying() -> bool:
    """Tell whether this process is part of a replay. `ReplayConfig` has the details."""
    return bool(os.environ.get(REPLAY_VARIABLE, "").strip())


def logging_is_off() -> bool:
    """Tell whether the command line or the environment asks for no log at all."""
    if os.environ.get(NO_LOG_VARIABLE, "").strip().lower() in YES:
        return True
    options = sys.argv[1:]
    if "--" in options:
        options = options[: options.index("--")]
    return "--no-log" in options


def shared_config() -> dict[str, Any]:
    """Return the config file that all agents share. It is read once."""
    configs = SettingSources.get().configs
    location = (os.environ.get("SFA_CONFIG"), os.environ.get("HOME"))
    if location not in configs:
        try:
            configs[location] = _read_config(_config_path())
        except (FileNotFoundError, NotADirectoryError):
            configs[location] = {}
        except (OSError, ValueError, RecursionError) as error:
            configs[location] = {}
            warn(f"ignoring the config file {_config_path()}: {error}")
    return configs[location]


def as_path(value: Any) -> str:
    """Return an absolute path with ``~`` expanded. A `ValueError` says what was expected."""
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


def _convert(key: str, value: object) -> Any:
    kind, _default = KEYS[key]
    if key in _OUTPUT_KEYS:
        return real_place(as_path(value))
    if kind == "path":
        return as_path(value)
    # Most programs set nothing but paths, and never load the other parsers.
    from sfa_logging._base import setting_values

    parser = getattr(setting_values, f"as_{kind}")
    return parser(value)


def _convert_or_warn(key: str, value: object, source: str) -> Any:
    """Parse a value from the environment or the config. Return None if it is empty or wrong."""
    if value is None or value == "":
        return None
    try:
        return _convert(key, value)
    except ValueError as expected:
        warn(f"ignoring {source}: expected {expected}, found {repr(value)[:80]}")
        return None


def _spellings(key: str) -> list[str]:
    if key in OTHER_NAMES:
        return [key, OTHER_NAMES[key]]
    return [key]


def _variable_names(key: str) -> list[str]:
    names = [f"SFA_LOGGING_{spelling.upper()}" for spelling in _spellings(key)]
    if key == "file":
        names.insert(0, "SFA_LOG_FILE")
    return names


def _from_environment(key: str) -> Any:
    for name in _variable_names(key):
        value = _convert_or_warn(key, os.environ.get(name, "").strip(), name)
        if value is not None:
            return value
    return None


def _from_config(key: str) -> Any:
    section = shared_config().get("logging")
    if not section:
        return None
    for spelling in _spellings(key):
        if spelling not in section:
            continue
        value = _convert_or_warn(key, section[spelling], f"logging.{spelling} in {_config_path()}")
        if value is not None:
            return value
    return None


def _config_path() -> str:
    return as_path(os.environ.get("SFA_CONFIG", "").strip() or _DEFAULT_CONFIG)


def _read_config(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        content = file.read(_LARGEST_CONFIG + 1)
    if len(content) > _LARGEST_CONFIG:
        raise ValueError(f"it is larger than {_LARGEST_CONFIG // MEGABYTE} MB")
    if not content.strip():
        return {}
    config = json.loads(content)
    if not isinstance(config, dict) or not isinstance(config.get("logging") or {}, dict):
        raise ValueError('expected an object such as {"logging": {...}}')
    return config
