"""Recording what libraries do, with no change to the program. Loaded only while recording."""

from __future__ import annotations

from sfa_logging._capture import langchain, llm, thread_pools
from sfa_logging._process import on_import


def install() -> None:
    """Watch the supported libraries. A second call does nothing."""
    llm.install()
    langchain.install()
    thread_pools.install()


def uninstall() -> None:
    on_import.cancel_all()
    llm.uninstall()
    langchain.uninstall()
    thread_pools.uninstall()
