import os

import pytest

from tests.support import pythons


def test_ci_has_every_supported_python():
    """The tests that run on each version would otherwise leave a missing one out in silence."""
    if os.environ.get("CI") != "true":
        pytest.skip("only CI must have them all")
    assert pythons.missing() == []
