"""Running Python code in this process as the `python` command would."""

from __future__ import annotations

import builtins
import importlib.util
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import BuiltinImporter, ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, TracebackType

_CANNOT_OPEN = 2
_LOADED_BY_PYTHON = {
    *sys.builtin_module_names,
    "abc",
    "codecs",
    "encodings",
    "io",
    "os",
    "site",
    "stat",
}
# What the interpreter itself calls. Unlike `run_module`, it runs the code in the real `__main__`.
# Its second argument says whether to put the module's file in `sys.argv[0]`.
_run_module: Callable[[str, bool], object] = vars(runpy)["_run_module_as_main"]


def run_as_main(
    flag: str | None, target: str, arguments: list[str], set_up: Callable[[], None]
) -> int:
    """Run a script, or a module or string if `flag` is ``-m`` or ``-c``.

    `set_up` is called once the process looks like the program's. Whatever the program raises goes
    on to the interpreter, which ends the process in its usual way.
    """
    program = [target, *arguments]
    if flag:
        program.insert(0, flag)
    sys.orig_argv = interpreter_command() + program
    sys.argv = [flag or target, *arguments]
    main = ModuleType("__main__")
    sys.modules["__main__"] = main
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter, __annotations__={})
    set_up = partial(_apart_from_the_program, set_up)
    try:
        if flag == "-m":
            _set_first_path(os.getcwd())
            _set_up_for_module(main, target, set_up)
            _run_module(target, True)
        elif flag == "-c":
            _set_first_path("")
            set_up()
            exec(compile(target, "<string>", "exec", dont_inherit=True), vars(main))
        else:
            return _run_path(main, target, set_up)
    except BaseException as error:
        if not isinstance(error, SystemExit):
            _hide_our_frames()
        raise
    return 0


def _apart_from_the_program(set_up: Callable[[], None]) -> None:
    """Set up with the program's folder off `sys.path`, so that we import the standard library.

    If the folder has its own `random.py`, say, the program must then get that one, and not ours.
    """
    if not _has_program_folder_on_path():
        set_up()
        return
    folder = sys.path.pop(0)
    try:
        set_up()
    finally:
        sys.path.insert(0, folder)
    _forget_modules_shadowed_by(folder)


def _forget_modules_shadowed_by(folder: str) -> None:
    """Drop from `sys.modules` the standard modules whose names a file in `folder` also has."""
    loaded = sys.stdlib_module_names.intersection(sys.modules) - _LOADED_BY_PYTHON
    shadowed = set()
    for name in loaded:
        spec = PathFinder.find_spec(name, [folder])
        if spec and spec.origin:
            shadowed.add(name)
    for name in list(sys.modules):
        if name.partition(".")[0] in shadowed:
            del sys.modules[name]


def interpreter_command() -> list[str]:
    """Return the start of the real command line, such as ``python -u``."""
    words = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv)]
    if words[-1:] == ["-m"]:
        words.pop()
    return words or [sys.executable]


def _has_program_folder_on_path() -> bool:
    """Python puts it first on `sys.path`, except under ``-I`` or ``-P``."""
    return not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))


def _set_first_path(folder: str, *, always: bool = False) -> None:
    """Put a folder first on `sys.path`; under ``-I`` or ``-P``, only if `always` is set."""
    if _has_program_folder_on_path():
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _run_path(main: ModuleType, target: str, set_up: Callable[[], None]) -> int:
    """Run a script, or the `__main__.py` of a folder or zip file."""
    path = target
    if not os.path.isabs(target):
        path = os.path.join(os.getcwd(), target)
    if sys.platform == "win32":  # Only there does Python tidy the path.
        path = os.path.abspath(target)
    if pkgutil.get_importer(path) is not None:  # a folder or zip file
        _set_first_path(path, always=True)
        set_up()
        _run_module("__main__", False)
        return 0
    _set_first_path(os.path.dirname(os.path.realpath(path)))
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    set_up()
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        problem = f"can't open file {path!r}: [Errno {error.errno}] {error.strerror}"
        print(f"sfa-log: {problem}", file=sys.stderr)
        return _CANNOT_OPEN
    exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    return 0


def _set_up_for_module(main: ModuleType, name: str, set_up: Callable[[], None]) -> None:
    """Set up before any of the program is imported, yet with its file known to a checkpoint."""
    spec = _find_without_importing(name)
    if spec and spec.origin:
        sys.argv[0] = spec.origin
        main.__file__ = spec.origin
        main.__spec__ = spec
    set_up()
    sys.argv[0] = "-m"
    main.__spec__ = None
    vars(main).pop("__file__", None)


def _find_without_importing(name: str) -> ModuleSpec | None:
    """Find the file that ``-m name`` would run. `find_spec` itself imports the packages above."""
    top, *inner = name.split(".")
    if not top:
        return None
    try:
        spec = importlib.util.find_spec(top)
        for part in (*inner, "__main__"):
            if spec and spec.submodule_search_locations is not None:
                spec = PathFinder.find_spec(f"{spec.name}.{part}", spec.submodule_search_locations)
    except (KeyError, ValueError):  # a nested namespace package, or `__main__` itself
        return None
    if spec and spec.name in (name, f"{name}.__main__"):
        return spec
    return None


def _hide_our_frames() -> None:
    """Have the exception that is on its way out printed from the program's first frame on."""
    hook = sys.excepthook

    def print_trimmed(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        sys.excepthook = hook
        while traceback and traceback.tb_frame.f_globals is not globals():
            traceback = traceback.tb_next
        while traceback and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        hook(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = print_trimmed
