"""The mark `sfa_replay` and the fixture `sfa_folder`.

pytest loads this for every project, so it imports nothing of ours until one of them is used.
"""

from __future__ import annotations

from pathlib import Path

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
        "sfa_replay(path=None, match=None, volatile=(), recorded_tools=(), allow_hosts=(),"
        " files=False, **settings): answer the test's LLM calls from a pack beside it",
    )


def pytest_collection_finish(session: pytest.Session) -> None:
    if any(item.get_closest_marker("sfa_replay") for item in session.items):
        from sfa_logging import _pytest_replay

        if not session.config.pluginmanager.is_registered(_pytest_replay):
            session.config.pluginmanager.register(_pytest_replay)


@pytest.fixture
def sfa_folder(request: pytest.FixtureRequest) -> Path:
    """A scratch copy of the work folder as the recorded run found it, which the test runs in.

    Example::

        @pytest.mark.sfa_replay("fix.pack.jsonl", files=True)
        def test_the_agent_fixes_the_parser(sfa_folder):
            subprocess.run([sys.executable, "agent.py", "Fix the parser"], check=True)
            assert "strip()" in (sfa_folder / "parser.py").read_text()
    """
    if request.node.get_closest_marker("sfa_replay") is None:
        pytest.fail("sfa_folder is for a test with the mark sfa_replay", pytrace=False)
    from sfa_logging._pytest_replay import scratch_folder_of

    return scratch_folder_of(request.node)
