"""Staying with the real files while a program's tests use pyfakefs.

It replaces `os` and its relatives in every module. When it ends, it unloads the modules that were
imported meanwhile, and those who still use one are left with the fakes.

Logging that is set up inside the fake writes to the fake.
"""

from __future__ import annotations

import sys
from functools import partial
from types import ModuleType
from typing import Any


def step_out(*, at_once: bool) -> None:
    """Give our modules the real `os` back when the fake ends, or also at once."""
    filesystem = getattr(sys.modules["os"], "filesystem", None)
    patcher = getattr(filesystem, "patcher", None)
    if patcher is None:
        return
    real_modules = _real_modules_by_fake_id(patcher)
    for name, module in list(sys.modules.items()):
        if not name.startswith(("sfa_logging", "portalocker")):
            continue
        patcher.register_cleanup_handler(name, partial(_clean_up, module, real_modules))
        if at_once:
            _replace_fakes(module, real_modules)
            vars(module)["open"] = patcher.original_open


def _real_modules_by_fake_id(patcher: Any) -> dict[int, ModuleType]:
    real_by_name = {module.__name__: module for module in patcher.SKIPMODULES if module}
    real_modules = {}
    for name, fake in patcher.fake_modules.items():
        if name in real_by_name:
            real_modules[id(fake)] = real_by_name[name]
    return real_modules


def _replace_fakes(module: ModuleType, real_modules: dict[int, ModuleType]) -> None:
    members = vars(module)
    for name, member in list(members.items()):
        if id(member) in real_modules:
            members[name] = real_modules[id(member)]


def _clean_up(module: ModuleType, real_modules: dict[int, ModuleType], name: str) -> bool:
    """pyfakefs calls this as it ends. True tells it to leave the module loaded."""
    _replace_fakes(module, real_modules)
    return True
