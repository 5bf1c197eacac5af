"""Recording the nodes, edges, tool calls and model calls of LangGraph and LangChain programs."""

from __future__ import annotations

from types import ModuleType

from sfa_logging._base import settings
from sfa_logging._process import on_import


class _Switch:
    """Stands where LangChain expects a context variable, so as to hold in every thread."""

    def __init__(self) -> None:
        self.handler: object = None
        self.is_on = False

    def get(self) -> object:
        return self.handler if self.is_on else None


_switch = _Switch()


def install() -> None:
    _switch.is_on = settings.get("capture")
    if _switch.is_on and _switch.handler is None:
        on_import.when_imported("langchain_core.tracers.context", _register)


def uninstall() -> None:
    """LangChain cannot forget a hook, so ours stays and offers no handler."""
    _switch.is_on = False


def _register(context: ModuleType) -> None:
    from sfa_logging._capture.langchain.callbacks import Callbacks

    _switch.handler = Callbacks()
    context.register_configure_hook(_switch, True)
