"""A program that sets the logger up, and prints the names of all that this changed elsewhere.

It compares each module and class before and after, so it also sees a change that did not go through
`Patches`. A hook that is registered replaces nothing, so it also notes our calls of the functions
that register one. Those are printed with brackets, as in ``atexit.register()``.

Its arguments are the modules to import first. Importing them is slow, so it does that once, and
then forks for each line of its input. A line has the name of a step below, and variables to set.
"""

import ctypes
import functools
import gc
import http.client
import importlib
import io
import json
import logging.config
import os
import pkgutil
import signal
import sys
import types
from contextlib import suppress

REGISTERING_FUNCTIONS = [
    "atexit.register",
    "langchain_core.tracers.context.register_configure_hook",
    "logging.addLevelName",
    "logging.setLoggerClass",
    "logging.setLogRecordFactory",
    "multiprocessing.util.Finalize",
    "opentelemetry.trace.set_tracer_provider",
    "os.register_at_fork",
    "signal.set_wakeup_fd",
    "sys.addaudithook",
    "sys.setprofile",
    "sys.settrace",
    "threading.setprofile",
    "threading.settrace",
]
LISTS = [
    "gc.callbacks",
    "sys.argv",
    "sys.meta_path",
    "sys.orig_argv",
    "sys.path",
    "sys.path_hooks",
]
PR_SET_CHILD_SUBREAPER = 36
noted = set()


def note_our_calls(name):
    owner_name, _, attribute = name.rpartition(".")
    owner = importlib.import_module(owner_name)
    original = getattr(owner, attribute)

    @functools.wraps(original, updated=())
    def noting(*args, **options):
        if f"{os.sep}sfa_logging{os.sep}" in sys._getframe(1).f_code.co_filename:
            noted.add(f"{name}()")
        return original(*args, **options)

    setattr(owner, attribute, noting)


class WatchedModule(types.ModuleType):
    """Notes a change even if it is taken back before the next snapshot."""

    def __setattr__(self, name, value):
        noted.add(f"{self.__name__}.{name}")
        super().__setattr__(name, value)


def namespaces():
    """Yield the name and the attributes of each module that is not ours, and of its classes."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(("sfa_logging", "__")) or not hasattr(module, "__dict__"):
            continue
        yield module_name, vars(module)
        for value in list(vars(module).values()):
            if issubclass(type(value), type) and value.__module__ == module_name:
                yield f"{module_name}.{value.__qualname__}", vars(value)
    for name in ("sys.stdin.buffer.raw", "sys.stdout", "sys.stderr"):
        yield name, vars(pkgutil.resolve_name(name))
    if sys.stdout is not sys.__stdout__:
        yield "sys.__stdout__", vars(sys.__stdout__)
        yield "sys.__stderr__", vars(sys.__stderr__)


def snapshot():
    """Return each function, class attribute, signal handler, variable and list by its name."""
    found = {}
    for owner, attributes in namespaces():
        is_module = owner in sys.modules
        for name, value in list(attributes.items()):
            if callable(value) or not is_module:
                found[f"{owner}.{name}"] = value
    for number in signal.Signals:
        found[f"signal.{number.name}"] = signal.getsignal(number)
    for name, value in os.environ.items():
        found[f"os.environ.{name}"] = sys.intern(value)
    for name in LISTS:
        found[name] = sys.intern(repr(pkgutil.resolve_name(name)))
    return found


def changed_by(step):
    """Run a step, which yields when it has prepared the process, and again when it is done."""
    progress = step()
    next(progress)
    owners = {owner for owner, _ in namespaces()} | {"os.environ"}
    before = snapshot()
    next(progress)
    changed = set(noted)
    for name, value in snapshot().items():
        owner = name.rpartition(".")[0]
        if owner in owners and before.get(name) is not value:
            changed.add(name)
    progress.close()
    return sorted(changed)


def load(name):
    return pkgutil.resolve_name(f"sfa_logging{name}")


def only_import():
    yield
    load("")
    yield


def configure():
    yield
    load(":configure")()
    yield


def dict_config():
    logging.config.__class__ = WatchedModule
    yield
    logging.config.dictConfig(load(":SFA_CONFIG"))
    yield


def configure_in_a_notebook():
    sys.stdout = io.StringIO()
    sys.stderr = io.StringIO()
    yield from configure()


def configure_as_pid_1():
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    yield from configure()


def start_as_a_child():
    """Do what Python does at its start, with the PYTHONPATH that the caller gave."""
    sys.modules.pop("sitecustomize", None)
    sys.path.append(os.getcwd())  # as an editable install of the project would
    yield
    sys.path[:0] = os.environ["PYTHONPATH"].split(os.pathsep)
    importlib.import_module("sitecustomize")
    yield


def call_as_a_child():
    """Build a connection, which is never opened, and then make a call that begins a journal."""
    for _ in start_as_a_child():
        pass
    yield
    http.client.HTTPConnection("127.0.0.1")
    with load(":current_run")().llm("some-model"):
        pass
    yield


def launch():
    reading, _writing = os.pipe()  # Input that has not ended cannot be read ahead.
    os.dup2(reading, 0)
    yield
    with suppress(KeyError):
        load("._cli.main:main")(["python", "-c", "raise KeyError", "word"])
    yield


def set_up_a_shared_fixture():
    yield
    with load("._testing.shared_fixtures:refusing_calls")("fixture", "some.pack.jsonl"):
        yield


def main():
    gc.disable()  # It would copy all of the memory in each fork.
    for library in sys.argv[1:]:
        importlib.import_module(library)
    for name in REGISTERING_FUNCTIONS:
        note_our_calls(name)
    for line in sys.stdin.readlines():
        step_name, variables = json.loads(line)
        step = globals()[step_name]
        if os.fork() == 0:
            os.environ.update(variables)
            print(json.dumps(changed_by(step)), file=sys.__stdout__, flush=True)
            os._exit(0)  # Unloading so many modules is slow.
        os.wait()


main()
