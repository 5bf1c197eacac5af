"""Acting on a library when the program imports it, without importing it ourselves."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from sfa_logging._base.diagnostics import Boundary

Action = Callable[[ModuleType], None]
_waiting: dict[str, Action] = {}


def when_imported(name: str, action: Action) -> None:
    """Call `action` with a module as soon as it is loaded, which may be now."""
    if name in sys.modules:
        _act(action, sys.modules[name])
        return
    _waiting[name] = action
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def cancel_all() -> None:
    _waiting.clear()
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)


def _act(action: Action, module: ModuleType) -> None:
    with Boundary(f"watch {module.__name__}"):
        action(module)


class _Finder:
    """Finds nothing itself, and lends the real finder's spec a loader that tells us."""

    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)  # Another tool's finder may ask us again.
        try:
            specs = (
                finder.find_spec(name, path, target)
                for finder in sys.meta_path
                if hasattr(finder, "find_spec")
            )
            spec = next(filter(None, specs), None)
        finally:
            self._searching.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._real
        if module.__spec__:
            module.__spec__.loader = self._real
        self._real.exec_module(module)
        if action := _waiting.pop(module.__name__, None):
            _act(action, module)


_finder = _Finder()
