"""Recording the nodes, edges, tool calls and model calls of LangGraph and LangChain programs."""

from __future__ import annotations

from types import ModuleType

from sfa_logging._capture.switches import Switches
from sfa_logging._process import Patches


class _Hook:
    """Stands where LangChain expects a context variable, so as to hold in every thread.

    LangChain cannot forget a hook, so after a reset this one stays and offers no handler.
    """

    def __init__(self, handler: object) -> None:
        self._handler, self._switches = handler, Switches.get()

    def get(self) -> object:
        is_on = self._switches is Switches.get() and self._switches.capture
        return self._handler if is_on else None


def patch(context: ModuleType, patches: Patches) -> None:
    from sfa_logging._capture.langchain.callbacks import Callbacks  # It imports LangChain.

    context.register_configure_hook(_Hook(Callbacks()), True)
