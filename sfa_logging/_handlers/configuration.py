"""Setting up from code or the command line, without touching the app's own logging."""

from __future__ import annotations

import logging

from sfa_logging._base import settings
from sfa_logging._base.files import safe_name
from sfa_logging._base.runtime import warn
from sfa_logging._execution_handler import SFAExecutionHandler, set_up
from sfa_logging._program import Program, main_state
from sfa_logging._writing import LOGGER_NAME

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse
    from typing import Any

_HANDLER_OPTIONS = {"agent", "version", "secrets", "exit_hooks", "signals", "export_env"}
_FILE_SETTINGS = ("file", "maxSizeMB", "retainCount", "lockWrites")
# Our flags have destinations of their own, so that an app's `--include` is never taken for ours.
_PREFIX = "sfa_"
_FLAGS: dict[str, dict[str, Any]] = {
    "--no-log": {"dest": "no_log", "action": "store_true", "help": "leave no record of this run"},
    "--run-id": {"dest": "sfa_run_id", "metavar": "NAME", "help": "name the recorded run"},
    "--checkpoint-dir": {
        "dest": "sfa_checkpointDir",
        "metavar": "DIR",
        "help": "write a checkpoint of the run below DIR",
    },
    "--no-code-snapshot": {
        "dest": "sfa_codeSnapshot",
        "action": "store_const",
        "const": False,
        "help": "leave the code out of the checkpoint",
    },
    "--no-inline-code": {
        "dest": "sfa_inlineCode",
        "action": "store_const",
        "const": False,
        "help": "put the code in the archive only, not in agent.log",
    },
    "--include": {
        "dest": "sfa_include",
        "action": "append",
        "metavar": "PATTERN",
        "help": "also snapshot the files that match",
    },
    "--exclude": {
        "dest": "sfa_exclude",
        "action": "append",
        "metavar": "PATTERN",
        "help": "do not snapshot the files that match",
    },
    "--env-allow": {
        "dest": "sfa_envAllow",
        "action": "extend",
        "type": lambda names: names.split(","),
        "metavar": "KEY1,KEY2",
        "help": "store these variables' values in clear",
    },
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``--no-log`` and the checkpoint flags. Call it after adding the app's own.

    A flag that the parser already has stays the app's.

    Example::

        parser = argparse.ArgumentParser()
        parser.add_argument("task")
        sfa_logging.add_arguments(parser)
        sfa_logging.configure(parser.parse_args())
    """
    import argparse
    from contextlib import suppress

    group = parser.add_argument_group("logging")
    for flag, options in _FLAGS.items():
        with suppress(argparse.ArgumentError):
            group.add_argument(flag, **options)


def configure(args: argparse.Namespace | None = None, **options: Any) -> SFAExecutionHandler:
    """Set up the execution handler without `dictConfig`, and return it.

    A handler that is already set up is kept, unless its file or limits are changed here.

    :param args: What a parser with `add_arguments` has parsed. Flags beat every other source.
    :param options: Any setting in snake case (``file``, ``max_size_mb``, ``result_dir``...), or
        the handler's ``agent``, ``version``, ``secrets``, ``exit_hooks``, ``signals`` or
        ``export_env``.

    Example::

        sfa_logging.configure(agent="translator", max_size_mb=10, record=True)
    """
    handler_options = {name: options.pop(name) for name in _HANDLER_OPTIONS & options.keys()}
    before = {key: settings.get(key) for key in _FILE_SETTINGS}
    settings.SettingSources.get().keywords.update(_parse_keywords(options))
    if args is not None:
        _take_flags(vars(args))
    changed = {key for key in _FILE_SETTINGS if settings.get(key) != before[key]}

    # Not the root logger, where a handler would turn a later `basicConfig()` into a no-op.
    logger = logging.getLogger(LOGGER_NAME)
    existing = Program.get().line_handlers  # those that write the execution log
    if existing:
        earlier = existing[-1]
        assert isinstance(earlier, SFAExecutionHandler)
        if not changed:
            set_up(**handler_options)
            return earlier
        handler_options.update(_arguments_to_keep(earlier, changed))
        earlier.close()
        logger.removeHandler(earlier)
    handler = SFAExecutionHandler(**handler_options)
    logger.addHandler(handler)
    return handler


def _arguments_to_keep(earlier: SFAExecutionHandler, changed: set[str]) -> dict[str, Any]:
    """Return the arguments that give a new handler the earlier one's unchanged file settings."""
    arguments: dict[str, Any] = {}
    if "file" not in changed:
        arguments["filename"] = earlier.baseFilename
    if "maxSizeMB" not in changed:
        arguments["maxBytes"] = earlier.maxBytes
    if "retainCount" not in changed:
        arguments["backupCount"] = earlier.backupCount or None  # 0 would mean "never rotate".
    if "lockWrites" not in changed:
        arguments["lock_writes"] = earlier.file.lock_writes
    return arguments


def _parse_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Turn keywords such as ``max_size_mb=10`` into parsed settings, by their keys."""
    keys = {key.lower(): key for key in settings.KEYS}
    for key, other_name in settings.OTHER_NAMES.items():
        keys[other_name.lower()] = key
    keys["filename"] = "file"
    parsed = {}
    for name, value in options.items():
        spelling = name.replace("_", "").lower()
        if spelling not in keys:
            raise TypeError(f"configure() got an unexpected keyword argument {name!r}")
        key = keys[spelling]
        if value is not None:
            parsed[key] = settings.parse(key, value)
    return parsed


def _take_flags(parsed: dict[str, Any]) -> None:
    """Apply the flags that `add_arguments` added to the app's parser."""
    for key in settings.KEYS:
        value = parsed.get(_PREFIX + key)
        if value not in (None, ""):
            settings.SettingSources.get().flags[key] = settings.parse(key, value)
    if parsed.get("no_log"):
        main_state().suppress()
    if parsed.get("sfa_run_id"):
        choose_run_id(parsed["sfa_run_id"])


def choose_run_id(wanted: str) -> None:
    """Name the process's run. A name that is taken gets a suffix when its journal is made."""
    name = safe_name(wanted)
    if not name:
        warn(f"ignoring the run id {wanted!r}: it is not a plain name")
        return
    if name != wanted:
        warn(f"the run id {wanted!r} is not a plain name; using {name}")
    main_state().run_id = name
