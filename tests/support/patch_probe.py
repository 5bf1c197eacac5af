"""A program that sets the logger up, and prints the names of all that this changed elsewhere.

It compares each module and class before and after, so it also sees a change that did not go through
`Patches`. Its arguments are the modules to import first. Importing them is slow, so it does that
once, and then forks for each line of its input, which is a JSON object of variables to set.
"""

import importlib
import json
import os
import signal
import sys


def namespaces():
    """Yield the name and the attributes of each module that is not ours, and of its classes."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(("sfa_logging", "__")) or not hasattr(module, "__dict__"):
            continue
        yield module_name, vars(module)
        for value in list(vars(module).values()):
            if issubclass(type(value), type) and value.__module__ == module_name:
                yield f"{module_name}.{value.__qualname__}", vars(value)


def snapshot():
    """Return each function, class attribute, signal handler and variable by its name."""
    found = {}
    for owner, attributes in namespaces():
        is_class = owner not in sys.modules
        for name, value in list(attributes.items()):
            if is_class or callable(value):
                found[f"{owner}.{name}"] = value
    for number in signal.Signals:
        found[f"signal.{number.name}"] = signal.getsignal(number)
    for name, value in os.environ.items():
        found[f"os.environ.{name}"] = sys.intern(value)
    found["sys.meta_path"] = len(sys.meta_path)
    return found


def changed_by_set_up():
    owners = {owner for owner, _ in namespaces()} | {"os.environ"}
    before = snapshot()
    importlib.import_module("sfa_logging").configure()
    changed = []
    for name, value in snapshot().items():
        owner = name.rpartition(".")[0]
        if owner in owners and before.get(name) is not value:
            changed.append(name)
    return changed


for library in sys.argv[1:]:
    importlib.import_module(library)
for line in sys.stdin.readlines():
    if os.fork() == 0:
        os.environ.update(json.loads(line))
        print(json.dumps(changed_by_set_up()), flush=True)
        sys.exit()
    os.wait()
