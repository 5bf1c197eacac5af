import gc
import os
import re
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from sfa_logging._base import runtime
from tests.support import pythons
from tests.support.llm_calls import server  # noqa: F401
from tests.support.sandbox import ROOT, Sandbox

UNUSUAL_VARIABLES = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "NO_COLOR", "FORCE_COLOR")

# A shell starts a background job with Ctrl-C ignored, which every agent here would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],  # It would fail on a busy machine.
)
settings.load_profile("quick")


def pytest_collection_finish():
    # With all the SDKs loaded, a full collection would stop every thread for half a second.
    gc.freeze()


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("needs POSIX")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Keep every test away from the real home folder, the user's settings and any proxy."""
    for name in list(os.environ):
        is_ours = name.startswith(("SFA_", "OTEL_", "OPENAI_", "ANTHROPIC_", "LANGSMITH_"))
        if is_ours or name.lower().endswith("_proxy") or name in UNUSUAL_VARIABLES:
            monkeypatch.delenv(name)
    folder = tmp_path / "home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("USERPROFILE", str(folder))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    # A run that is recorded inside a git work tree records its files, and this project is one.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "GIT_CEILING_DIRECTORIES", os.pathsep.join([str(ROOT), str(tmp_path.parent)])
    )
    return folder


@pytest.fixture(autouse=True)
def printed(request, monkeypatch):
    """Fail on a warning of ours, here or in a subprocess, that the mark `warns` does not expect."""
    texts, write = [], runtime._write_to_stderr
    monkeypatch.setattr(runtime, "_write_to_stderr", lambda text: (texts.append(text), write(text)))
    yield texts
    expected = [pattern for mark in request.node.iter_markers("warns") for pattern in mark.args]
    warnings = re.findall(r"\[sfa\] warning: (.*)", "\n".join(texts))
    unexpected = [text for text in warnings if not any(re.search(one, text) for one in expected)]
    assert not unexpected, f"unexpected warning: {unexpected[0]}"


@pytest.fixture
def sandbox(tmp_path, home, printed):
    box = Sandbox(tmp_path)
    yield box
    printed.append(box.stop_processes())


@pytest.fixture(params=pythons.find(), ids=lambda python: python.version)
def every_python(request, sandbox):
    """The sandbox, once for each version of Python on this machine."""
    sandbox.python = request.param.path
    sandbox.env["PYTHONPATH"] = pythons.SEARCH_PATH
    return sandbox
