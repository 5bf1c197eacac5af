"""Acting on a library when the program imports it, without importing it ourselves."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._base.process_wide import Patches

Action = Callable[[ModuleType, Patches], None]


def when_imported(name: str, action: Action, patches: Patches) -> None:
    """Call ``action(module, patches)`` as soon as a module is loaded, which may be now."""
    finder = _Finder(name, action, patches)
    if name in sys.modules:
        finder.act(sys.modules[name])
    else:
        sys.meta_path.insert(0, finder)
        patches.on_undo(finder.withdraw)


class _Finder:
    """Finds nothing itself, and lends the real finder's spec a loader that tells us."""

    def __init__(self, name: str, action: Action, patches: Patches) -> None:
        self._name, self._action, self._patches = name, action, patches
        self._is_waiting = True
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._is_searching or not self._is_waiting:
            return None
        self._is_searching = True  # Another tool's finder may ask us again.
        try:
            specs = (
                finder.find_spec(name, path, target)
                for finder in sys.meta_path
                if hasattr(finder, "find_spec")
            )
            spec = next(filter(None, specs), None)
        finally:
            self._is_searching = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def act(self, module: ModuleType) -> None:
        if self._is_waiting:
            self._is_waiting = False
            with ErrorBoundary(f"watch {self._name}"):
                self._action(module, self._patches)

    def withdraw(self) -> None:
        self._is_waiting = False
        if self in sys.meta_path:
            sys.meta_path.remove(self)


class _Loader:
    def __init__(self, real: Any, finder: _Finder) -> None:
        self._real, self._finder = real, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._real
        if module.__spec__:
            module.__spec__.loader = self._real
        self._real.exec_module(module)
        self._finder.act(module)
