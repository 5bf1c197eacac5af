import pytest

from tests.support.llm_calls import server  # noqa: F401


@pytest.fixture
def sessions(sandbox):
    return sandbox.root / "sessions"
