"""Acting on a library when the program imports it, without importing it ourselves.

wrapt has such hooks, but importing it takes as long as starting Python, and they cannot be undone.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from sfa_logging._base.runtime import ErrorBoundary, Patches

ImportAction = Callable[[ModuleType, Patches], None]


def when_imported(name: str, action: ImportAction, patches: Patches) -> None:
    """Call ``action(module, patches)`` as soon as a module is loaded, which may be now."""
    watcher = _ImportWatcher(name, action, patches)
    if name in sys.modules:
        watcher.act(sys.modules[name])
    else:
        patches.add_import_finder(watcher)
        patches.on_undo(watcher.stop_waiting)


class _ImportWatcher:
    """A finder on `sys.meta_path` that lets the others find a module, and wraps its loader."""

    def __init__(self, name: str, action: ImportAction, patches: Patches) -> None:
        self._name = name
        self._action = action
        self._patches = patches
        self._is_waiting = True
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._is_searching or not self._is_waiting:
            return None
        self._is_searching = True  # The search comes to this finder again.
        try:
            spec = _search_meta_path(name, path, target)
        finally:
            self._is_searching = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _NotifyingLoader(spec.loader, self.act)  # type: ignore[assignment]
        return spec

    def act(self, module: ModuleType) -> None:
        """Run the action, unless it has run or is no longer waited for."""
        if self._is_waiting:
            self._is_waiting = False
            with ErrorBoundary(f"watch {self._name}"):
                self._action(module, self._patches)

    def stop_waiting(self) -> None:
        """Keep the action from running, even if the module's import has already begun."""
        self._is_waiting = False


def _search_meta_path(
    name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, path, target)
            if spec:
                return spec
    return None


class _NotifyingLoader:
    """Stands in for a module's loader until the module runs, and then calls `on_loaded`."""

    def __init__(self, real: Any, on_loaded: Callable[[ModuleType], None]) -> None:
        self._real = real
        self._on_loaded = on_loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._real
        if module.__spec__:
            module.__spec__.loader = self._real
        self._real.exec_module(module)
        self._on_loaded(module)
