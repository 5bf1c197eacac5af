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
    patcher = getattr(getattr(sys.modules["os"], "filesystem", None), "patcher", None)
    if patcher is None:
        return
    real = {module.__name__: module for module in patcher.SKIPMODULES if module}
    swaps = {id(fake): real[name] for name, fake in patcher.fake_modules.items() if name in real}
    for name, module in list(sys.modules.items()):
        if name.startswith(("sfa_logging", "portalocker")):
            patcher.register_cleanup_handler(name, partial(_make_real, module, swaps))
            if at_once:
                _make_real(module, swaps)
                vars(module)["open"] = patcher.original_open


def _make_real(module: ModuleType, swaps: dict[int, Any], name: str = "") -> bool:
    members = vars(module)
    members.update({key: swaps[id(each)] for key, each in members.items() if id(each) in swaps})
    return True  # to pyfakefs: leave it loaded
