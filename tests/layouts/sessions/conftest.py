import pytest


@pytest.fixture
def sessions(sandbox):
    return sandbox.root / "sessions"
