"""Running a test that is marked `sfa_replay`: from its pack, or so as to write that."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from sfa_logging._base.documents import replacing
from sfa_logging._history.packing import write_pack
from sfa_logging._journal.finder import RunFinder
from sfa_logging._replay.source import VARIABLES
from sfa_logging._run.run import current_run
from sfa_logging.testing import _Block

_LONGEST_NAME = 100
_FLAGS = {"match": "match", "volatile": "volatile", "recorded_tools": "recorded_tool"}
_TEST = pytest.StashKey["_MarkedTest"]()


class _MarkedTest:
    def __init__(self, item: pytest.Item, mark: pytest.Mark) -> None:
        self._options = dict(mark.kwargs)
        given = self._options.pop("path", mark.args[0] if mark.args else None)
        self._pack = item.path.parent / (given or _pack_name(item))
        mode = item.config.getoption("sfa_record")
        self._is_recording = mode == "all" or (mode == "missing" and not self._pack.exists())
        self.block: _Block | None = None
        self.has_passed = False

    def begin(self, stack: ExitStack) -> None:
        if not self._is_recording and not self._pack.exists():
            advice = "record it with --sfa-record=missing, which calls the model"
            pytest.fail(f"there is no pack {self._pack}; {advice}", pytrace=False)
        options, variables = dict(self._options), {}
        for name, flag in _FLAGS.items():
            if value := options.pop(name, None):
                variables[VARIABLES[flag]] = value if isinstance(value, str) else "\n".join(value)
        if self._is_recording:
            stack.callback(self._write_pack)
            block = _Block(None, {"SFA_LOGGING_RECORD": "1"}, options)
        else:
            block = _Block(self._pack, variables, options)
        self.block = stack.enter_context(block.running())
        self._run_id = current_run().run_id

    def _write_pack(self) -> None:
        """A failed test leaves the earlier pack as it is."""
        if self.block and self.has_passed:
            finder = RunFinder(self.block.captured.history.path)
            top = finder.load(self._run_id)
            self._pack.parent.mkdir(parents=True, exist_ok=True)
            with replacing(str(self._pack), "wb") as file:
                write_pack(file, [top, *finder.started_by(top)], self.block.captured.entries)


def _pack_name(item: pytest.Item) -> Path:
    name = item.nodeid.partition("::")[2].replace("::", ".")
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-")
    # Parameters may differ only in what a file's name cannot hold, or in case.
    if "[" in name or plain != name or len(plain) > _LONGEST_NAME:
        digest = hashlib.sha256(name.encode("utf-8", "replace")).hexdigest()
        plain = f"{plain[:_LONGEST_NAME]}-{digest[:8]}"
    return Path(f"{item.path.stem}.{plain}.pack.jsonl")


def _begin(item: Any) -> None:
    if _TEST not in item.stash and (mark := item.get_closest_marker("sfa_replay")):
        test, stack = _MarkedTest(item, mark), ExitStack()
        item.stash[_TEST] = test
        item.addfinalizer(lambda: item.stash.__delitem__(_TEST))  # It may be run again.
        item.addfinalizer(stack.close)
        test.begin(stack)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef: Any, request: pytest.FixtureRequest) -> None:
    """The test's own fixtures belong to its run. Those that other tests share do not."""
    if fixturedef.scope == "function":
        _begin(request.node)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    _begin(item)
    if not (test := item.stash.get(_TEST, None)) or not test.block:
        return (yield)
    os.environ.update(test.block.variables)  # A fixture may have cleared them.
    try:
        yield
    except Exception:
        item.add_report_section("call", "sfa_replay", test.block.complaint() or "")
        raise
    if complaint := test.block.complaint():
        pytest.fail(complaint, pytrace=False)
    test.has_passed = True
    return None
