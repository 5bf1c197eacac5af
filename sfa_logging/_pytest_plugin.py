"""The mark `sfa_replay`. pytest loads this for every project, so it imports nothing until used."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    import pytest


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # pytest would rewrite each module of a plugin's package, for tests that merely log.
    getattr(pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("sfa_logging")
    parser.getgroup("sfa-logging").addoption(
        "--sfa-record",
        choices=("none", "missing", "all"),
        default="none",
        help="which tests marked sfa_replay call the model and write their pack (default: none)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "sfa_replay(path=None, match=None, volatile=(), recorded_tools=(), **settings):"
        " answer the test's LLM calls from a pack beside it",
    )


def pytest_collection_finish(session: pytest.Session) -> None:
    if any(item.get_closest_marker("sfa_replay") for item in session.items):
        from sfa_logging import _pytest_replay

        if not session.config.pluginmanager.is_registered(_pytest_replay):
            session.config.pluginmanager.register(_pytest_replay)
