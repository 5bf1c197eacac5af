"""Running a test that is marked `sfa_replay`, which either replays its pack or records it.

A pack is one file that holds a recorded run and its subagents, with their LLM calls.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from sfa_logging._adapter import current_run
from sfa_logging._base import settings
from sfa_logging._base.documents import replacing
from sfa_logging._base.errors import CommandError
from sfa_logging._files.location import find_work_folder
from sfa_logging._files.reading import required_files
from sfa_logging._files.restore import name_some
from sfa_logging._history.packing import write_pack
from sfa_logging._journal.finder import RunFinder
from sfa_logging._replay.config import ReplayConfig
from sfa_logging._replay.source import ReplaySource
from sfa_logging._testing.block import IsolatedBlock
from sfa_logging._testing.folder import (
    FolderOfATest,
    ResultingFiles,
    folder_for_recording,
    folder_for_replay,
)
from sfa_logging.testing import CapturedRuns

_LONGEST_NAME = 100
_RECORD_FILES = "SFA_LOGGING_RECORDFILES"
_TEST = pytest.StashKey["_MarkedTest"]()
_CURRENT_ITEM = pytest.StashKey[pytest.Item]()


class _MarkedTest:
    """One run of a marked test, which either replays its pack or records a new one."""

    def __init__(self, item: pytest.Item, mark: pytest.Mark) -> None:
        self._read_mark(item, *mark.args, **mark.kwargs)
        mode = item.config.getoption("sfa_record")
        self._is_recording = mode == "all" or (mode == "missing" and not self._pack.exists())
        self._captured = CapturedRuns()
        self._run_id = ""
        self._wants_scratch = "sfa_folder" in getattr(item, "fixturenames", ())
        self._resulting_files: ResultingFiles | None = None
        self.scratch: FolderOfATest | None = None
        self.block: IsolatedBlock | None = None
        self.has_passed = False

    def _read_mark(
        self,
        item: pytest.Item,
        /,
        path: str | os.PathLike[str] | None = None,
        *,
        match: str | None = None,
        volatile: str | Iterable[str] | None = None,
        recorded_tools: str | Iterable[str] | None = None,
        allow_hosts: str | Iterable[str] | None = None,
        files: bool = False,
        **options: Any,
    ) -> None:
        """Store the arguments of the mark. This signature is the mark's own."""
        self._pack = item.path.parent / (path or _pack_name(item))
        self._options = options
        self._checks_files = files
        self._config = ReplayConfig(
            reference=str(self._pack),
            match=match or "tolerant",
            volatile=_as_tuple(volatile),
            recorded_tools=_as_tuple(recorded_tools),
            allowed_hosts=_as_tuple(allow_hosts),
        )

    @property
    def replayed_pack(self) -> str | None:
        """The path of the pack; None if the test is to call the model."""
        if self._is_recording:
            return None
        return str(self._pack)

    def begin(self, stack: ExitStack) -> None:
        """Start the test's run, which lasts until `stack` is closed."""
        try:
            if self._is_recording:
                block = self._prepare_recording(stack)
            else:
                block = self._prepare_replay(stack)
        except CommandError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        stack.enter_context(block.running())
        self.block = block
        self._run_id = current_run().run_id

    def _prepare_recording(self, stack: ExitStack) -> IsolatedBlock:
        """Return the block that records the test, and have `stack` write the pack afterwards."""
        stack.callback(self._write_pack)
        variables = {"SFA_LOGGING_RECORD": "1", _RECORD_FILES: str(int(self._checks_files))}
        if self._wants_scratch:
            self.scratch = stack.enter_context(folder_for_recording())
            variables |= self.scratch.variables
        return IsolatedBlock(self._captured.history.path, self._options, variables=variables)

    def _prepare_replay(self, stack: ExitStack) -> IsolatedBlock:
        """Return the block that replays the pack, in a scratch folder if the test asks for one."""
        if not self._pack.exists():
            advice = "record it with --sfa-record=missing, which calls the model"
            raise CommandError(f"there is no pack {self._pack}; {advice}")
        config = self._config
        variables = {_RECORD_FILES: "0"}
        if self._wants_scratch or self._checks_files:
            source = ReplaySource.find(settings.log_path(), self._pack)
            folder = os.path.realpath(self._options.get("work_folder") or find_work_folder())
            if self._wants_scratch:
                self.scratch = stack.enter_context(folder_for_replay(source))
                folder = self.scratch.path
                variables |= self.scratch.variables
                config = replace(config, scratch=self.scratch.setup)
            if self._checks_files:
                self._resulting_files = ResultingFiles(required_files(source.top, folder), folder)
        log_path = self._captured.history.path
        return IsolatedBlock(log_path, self._options, replay=config, variables=variables)

    def complaint(self) -> str | None:
        """Say how the test has departed from its pack, if it has."""
        assert self.block
        complaint = self.block.complaint()
        if complaint or self._resulting_files is None:
            return complaint
        paths = self._resulting_files.differing_paths()
        if paths:
            return f"the resulting files differ from the recorded run's: {name_some(paths)}"
        return None

    def _write_pack(self) -> None:
        if not self.has_passed:  # A failed test leaves the earlier pack as it is.
            return
        finder = RunFinder(self._captured.history.path)
        top = finder.load(self._run_id)
        self._pack.parent.mkdir(parents=True, exist_ok=True)
        with replacing(str(self._pack), "wb") as file:
            write_pack(
                file,
                [top, *finder.started_by(top)],
                self._captured.entries,
                with_files=self._checks_files,
            )


def _as_tuple(given: str | Iterable[str] | None) -> tuple[str, ...]:
    if not given:
        return ()
    if isinstance(given, str):
        return (given,)
    return tuple(given)


def _pack_name(item: pytest.Item) -> Path:
    """Return a file name that is the test's alone, on any file system."""
    name = item.nodeid.partition("::")[2].replace("::", ".")
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-")
    # Parameters may differ only in what a file's name cannot hold, or in case.
    if "[" in name or plain != name or len(plain) > _LONGEST_NAME:
        digest = hashlib.sha256(name.encode("utf-8", "replace")).hexdigest()
        plain = f"{plain[:_LONGEST_NAME]}-{digest[:8]}"
    return Path(f"{item.path.stem}.{plain}.pack.jsonl")


def _begin_if_marked(item: Any) -> None:
    """Start a marked test's run unless it has begun. The test's teardown ends it."""
    mark = item.get_closest_marker("sfa_replay")
    if mark is None or _TEST in item.stash:
        return
    test = _MarkedTest(item, mark)
    item.stash[_TEST] = test

    def forget() -> None:
        del item.stash[_TEST]  # A plugin may run the test again.

    stack = ExitStack()
    item.addfinalizer(forget)
    item.addfinalizer(stack.close)
    test.begin(stack)


def scratch_folder_of(item: Any) -> Path:
    """Return the folder for the fixture `sfa_folder`, which was made before any fixture ran."""
    _begin_if_marked(item)
    scratch = item.stash[_TEST].scratch
    if scratch is None:
        pytest.fail("name sfa_folder among the arguments of the test or a fixture", pytrace=False)
    return Path(scratch.path)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    item.config.stash[_CURRENT_ITEM] = item


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef: Any, request: pytest.FixtureRequest) -> None:
    """Begin a marked test's replay before the first fixture of its own.

    The test's own fixtures belong to its run. Those that other tests share do not.
    """
    if fixturedef.scope == "function":
        _begin_if_marked(request.node)


@pytest.hookimpl(wrapper=True, specname="pytest_fixture_setup")
def pytest_shared_fixture_setup(
    fixturedef: Any, request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    """Keep a shared fixture that is set up for a replayed test from calling a model."""
    pack = None
    if fixturedef.scope != "function":
        pack = _pack_to_be_replayed(request.config.stash.get(_CURRENT_ITEM, None))
    if pack is None:
        return (yield)
    from sfa_logging._testing.shared_fixtures import refusing_calls

    with refusing_calls(fixturedef.argname, pack) as refusals:
        try:
            return (yield)
        finally:
            if refusals:
                pytest.fail(refusals[0], pytrace=False)


def _pack_to_be_replayed(item: pytest.Item | None) -> str | None:
    """Return the pack of a marked test whose own run has not begun yet."""
    if item is None or _TEST in item.stash:
        return None
    mark = item.get_closest_marker("sfa_replay")
    if mark is None:
        return None
    return _MarkedTest(item, mark).replayed_pack


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fail a marked test that departs from its pack, even if it swallowed the error."""
    _begin_if_marked(item)
    test = item.stash.get(_TEST, None)
    if test is None or test.block is None:
        return (yield)
    os.environ.update(test.block.variables)  # A fixture may have cleared them.
    try:
        yield
    except Exception:
        item.add_report_section("call", "sfa_replay", test.block.complaint() or "")
        raise
    complaint = test.complaint()
    if complaint:
        pytest.fail(complaint, pytrace=False)
    test.has_passed = True
    return None
