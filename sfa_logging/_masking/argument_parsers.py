"""Learning from the app's own argument parser which of its arguments are secrets.

Only the parser knows that ``-p`` stands for ``--password``. We never import one. If the app parses
after our set-up, we see the call. If it parsed before, we look at the result that it still holds,
and at the options that its script declares.

To learn a value is to have it masked from then on. A name has a hint if it contains a word such as
`key` or `token`.
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from types import ModuleType
from typing import Any

from sfa_logging._base.on_import import when_imported
from sfa_logging._base.runtime import ErrorBoundary, Patches
from sfa_logging._masking.text import add_secret_argument, has_hint

_LEARNING = ErrorBoundary("read the argument parser")
_LARGEST_SCRIPT = 1_000_000
_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".ts", ".sh", ".rb")


def watch_parser(module_name: str, patches: Patches) -> None:
    """Watch one of the parsing libraries, from the moment that the app has imported it."""
    if module_name == "argparse":
        when_imported(module_name, _watch_argparse, patches)
    elif module_name == "optparse":
        when_imported(module_name, _watch_optparse, patches)
    else:  # click, or the copy of it within typer
        when_imported(module_name, _watch_click, patches)


def learn_from_earlier_parsing(module_names: Iterable[str]) -> None:
    """Learn from the results of these libraries that still exist, and from the script's source."""
    results: list[type] = []
    contexts: list[type] = []
    for name in module_names:
        module = sys.modules[name]
        results += [vars(module)[key] for key in ("Namespace", "Values") if key in vars(module)]
        if "Context" in vars(module):
            contexts += [module.Context, *module.Context.__subclasses__()]
    # Each instance refers to its class, wherever the app keeps it.
    for found in gc.get_referrers(*results, *contexts):
        if type(found) in results:
            _learn_values(vars(found))
        elif type(found) in contexts:
            _learn_click_options(found.command)
            _learn_values(found.params)
    _learn_from_script()


def _watch_argparse(argparse: ModuleType, patches: Patches) -> None:
    def parse(original: Callable[..., Any], parser: Any, *args: Any, **kwargs: Any) -> Any:
        # The options come first, since a parser that finds an error returns nothing.
        with _LEARNING:
            for action in parser._actions:
                if action.nargs != 0:
                    _learn_option(action.option_strings, action.dest)
        result = original(parser, *args, **kwargs)
        with _LEARNING:
            _learn_values(getattr(result[0], "__dict__", {}))
        return result

    patches.wrap(argparse.ArgumentParser, "parse_known_args", parse)


def _watch_optparse(optparse: ModuleType, patches: Patches) -> None:
    def parse(original: Callable[..., Any], parser: Any, *args: Any, **kwargs: Any) -> Any:
        with _LEARNING:
            for option in parser._get_all_options():
                if option.takes_value():
                    _learn_option([*option._short_opts, *option._long_opts], option.dest)
        result = original(parser, *args, **kwargs)
        with _LEARNING:
            _learn_values(getattr(result[0], "__dict__", {}))
        return result

    patches.wrap(optparse.OptionParser, "parse_args", parse)


def _watch_click(core: ModuleType, patches: Patches) -> None:
    def parse(original: Callable[..., Any], command: Any, ctx: Any, args: Any) -> Any:
        with _LEARNING:
            _learn_click_options(command)
        result = original(command, ctx, args)
        with _LEARNING:
            _learn_values(ctx.params)
        return result

    patches.wrap(core.Command, "parse_args", parse)


def _learn_click_options(command: Any) -> None:
    for parameter in command.params:
        if getattr(parameter, "hide_input", False):
            _learn_option(parameter.opts, "password")
        elif not getattr(parameter, "is_flag", False):
            _learn_option(parameter.opts, parameter.name)


def _learn_option(flags: list[str], destination: str | None) -> None:
    """Learn the values that follow an option's flags, if any of its names is a secret's."""
    names = [name for name in (*flags, destination or "") if has_hint(name)]
    for name in names:
        for value in _values_given_to(flags):
            _learn(name, value)


def _values_given_to(flags: list[str]) -> Iterator[str]:
    for argument, following in pairwise([*map(str, sys.argv[1:]), ""]):
        for flag in flags:
            if argument == flag and not following.startswith("-"):
                yield following
            elif argument.startswith(f"{flag}="):
                yield argument[len(flag) + 1 :]
            elif len(flag) == 2 and flag.startswith("-") and argument.startswith(flag):
                yield argument[2:]


def _learn_values(parsed: Mapping[str, object]) -> None:
    """Learn from a parser's result, which also has positional arguments and abbreviated flags."""
    for name, value in list(parsed.items()):
        if not has_hint(str(name)):
            continue
        values = value if isinstance(value, (list, tuple)) else [value]
        for one in values:
            if isinstance(one, str):
                _learn(name, one)


def _learn(name: str, value: str) -> None:
    from sfa_logging._masking.options import is_secret_parameter

    if is_secret_parameter(name, value):
        add_secret_argument(value)


def _learn_from_script() -> None:
    """Read the options from the script, for a parser that is gone or is in another process."""
    given = {word[:2] for word in map(str, sys.argv[1:]) if word[:1] == "-" and word[1:2].isalpha()}
    if not given:
        return
    for path in _scripts():
        with open(path, "rb") as script:
            source = script.read(_LARGEST_SCRIPT).decode("utf-8", "replace")
        if not has_hint(source):
            continue
        from sfa_logging._masking.options import declared_name

        for flag in given:
            _learn_option([flag], declared_name(flag, source))


def _scripts() -> Iterator[str]:
    """Yield the program's file. Under `sfa-log run`, an interpreter may stand before it."""
    for index, word in enumerate(map(str, sys.argv[:4])):
        is_script = index == 0 or word.endswith(_SCRIPT_SUFFIXES)
        if is_script and os.path.isfile(word) and os.access(word, os.R_OK):
            yield word
