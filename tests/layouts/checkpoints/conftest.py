import pytest

from tests.support.checkpoints import Checkpoints


@pytest.fixture
def checkpoints(sandbox):
    return Checkpoints(sandbox)
