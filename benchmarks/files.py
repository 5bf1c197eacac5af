"""Recording the work folder beside `git status`, and making a scratch folder beside `cp -a`."""

from __future__ import annotations

import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, python, seconds_of, timed
from sfa_logging._files.location import WorkFolder
from sfa_logging._files.recorder import FilesRecorder
from sfa_logging._files.store import FileStore
from sfa_logging._replay.source import ReplaySource
from sfa_logging._replay.workspace import Workspace, WorkspaceRequest

FILES_PER_FOLDER = 25
CHANGED_FILE_BYTES = 4_000
GIT = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
EDITOR = """
import pathlib, sys, sfa_logging
sfa_logging.configure(record=True)
with sfa_logging.current_run().llm("local", "Edit three files"):
    pass
for path in sys.argv[1:]:
    pathlib.Path(path).write_text("edited")
"""


def figures(folder: Path) -> Iterator[Figure]:
    small = Repository(folder / "small", 5_000)
    yield from scratch_folder(small)
    yield from looks(small)
    # Made late and deleted soon, since deleting is far slower once the files have reached the disk.
    large = Repository(folder / "large", 50_000)
    yield from growth(small, large)
    yield store_growth("the store after 5 runs at 50,000 files", large, runs=5)
    shutil.rmtree(large.home)
    yield store_growth("the store after 100 runs that change three files", small, runs=100)


def path_of(repository: Path, number: int) -> Path:
    folder = number // FILES_PER_FOLDER
    return repository / f"package{folder // 20}" / f"part{folder % 20}" / f"module{number}.py"


def make_repository(folder: Path, file_count: int) -> Path:
    """Return a packed repository whose index is up to date, as after some days of use."""
    repository = folder / "repository"
    subprocess.run([*GIT, "init", "--quiet", "--initial-branch=main", repository], check=True)
    stream = [b"commit refs/heads/main\ncommitter Benchmark <> 0 +0000\ndata 0\n"]
    for number in range(file_count):
        text = f"value_{number} = compute({number})\n".encode() * 20
        name = path_of(Path(), number).as_posix().encode()
        stream.append(b"M 100644 inline %s\ndata %d\n%s\n" % (name, len(text), text))
    git = partial(subprocess.run, cwd=repository, check=True, stdout=subprocess.DEVNULL)
    git([*GIT, "fast-import", "--quiet"], input=b"".join(stream))
    git([*GIT, "reset", "--quiet", "--hard"])
    time.sleep(1.1)  # Git reads a file again and again while it is as new as the index.
    git([*GIT, "status"])
    return repository


class Repository:
    """A repository of some size, and what can be timed in it. Each method returns seconds."""

    def __init__(self, home: Path, file_count: int) -> None:
        self.home = home
        self.file_count = file_count
        self.path = make_repository(home, file_count)
        self._replay = self._record_a_run()
        self._recorder: FilesRecorder | None = None
        self._numbers = count()

    def _record_a_run(self) -> WorkspaceRequest:
        """Record a run that edits three files, so that a scratch copy has to be set back."""
        env = environment(self.home, SFA_LOGGING_RECORDFILES=1)
        edited = [path_of(self.path, number) for number in (1, 100, 1000)]
        subprocess.run(python(EDITOR, *edited), cwd=self.path, env=env, check=True)
        log = env["SFA_LOG_FILE"]
        return WorkspaceRequest(ReplaySource.find(log, "last"), str(self.path), ["python"], log)

    def start_recorder(self, store_name: str, run_id: str) -> FilesRecorder:
        work_folder = WorkFolder(str(self.path), str(self.path), str(self.path), None)
        recorder = FilesRecorder(work_folder, FileStore(str(self.home / store_name)), run_id, tuple)
        recorder.start("benchmark")
        return recorder

    def git_status(self) -> float:
        return seconds_of([*GIT, "status"], {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}, self.path)

    def first_look(self) -> float:
        return timed(partial(self.start_recorder, "looks", "first"))

    def look_after_edit(self) -> float:
        return self._look_after_writing(path_of(self.path, 7))

    def look_after_new_file(self) -> float:
        return self._look_after_writing(self.path / f"new{next(self._numbers)}.py")

    def _look_after_writing(self, path: Path) -> float:
        if self._recorder is None:
            self._recorder = self.start_recorder("looks", "later")
        path.write_text(f"edit {next(self._numbers)}")
        return timed(self._recorder.look)

    def copy_with_cp(self) -> float:
        copy = self.home / "copy"
        seconds = seconds_of(["cp", "-a", str(self.path), str(copy)], os.environ)
        shutil.rmtree(copy)
        return seconds

    def make_scratch_folder(self, *, may_mount: bool = True) -> float:
        started = time.perf_counter()
        workspace = Workspace(replace(self._replay, may_mount=may_mount))
        seconds = time.perf_counter() - started
        workspace.close()
        return seconds


def scratch_folder(repository: Repository) -> Iterator[Figure]:
    contestants = {
        "cp": repository.copy_with_cp,
        "mounted": repository.make_scratch_folder,
        "unmounted": partial(repository.make_scratch_folder, may_mount=False),
    }
    ms = milliseconds(contestants, 11)
    peer = ms["cp"], "ms", "cp -a"
    yield Figure("making the scratch folder", ms["mounted"], *peer, at_most=2)
    yield Figure("the same without a mount namespace", ms["unmounted"], *peer, at_most=2)


def looks(repository: Repository) -> Iterator[Figure]:
    contestants = {
        "git status": repository.git_status,
        "edit": repository.look_after_edit,
        "new file": repository.look_after_new_file,
        "first": repository.first_look,
    }
    ms = milliseconds(contestants, 15)
    peer = ms["git status"], "ms", "git status"
    yield Figure("a look that finds an edit", ms["edit"], *peer, at_most=3)
    yield Figure("a look that finds a new file", ms["new file"], *peer, at_most=3)
    yield Figure("a run's first look", ms["first"], *peer)


def growth(small: Repository, large: Repository) -> Iterator[Figure]:
    for title, action, rounds in (
        ("the scratch folder at 50,000 files", Repository.make_scratch_folder, 3),
        ("a look at 50,000 files", Repository.look_after_edit, 9),
    ):
        contestants = {"small": partial(action, small), "large": partial(action, large)}
        ms = milliseconds(contestants, rounds)
        yield Figure(title, ms["large"], ms["small"], "ms", "5,000 files", at_most=12)


def milliseconds(contestants: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    return {name: seconds * 1000 for name, seconds in medians(contestants, rounds).items()}


def store_growth(title: str, repository: Repository, runs: int) -> Figure:
    """Nothing is committed between the runs, and the new text can hardly be compressed."""
    chance = random.Random(1)
    for run in range(runs):
        recorder = repository.start_recorder("growing", f"run-{run}")
        for number in chance.sample(range(repository.file_count), 3):
            text = chance.randbytes(CHANGED_FILE_BYTES // 2).hex()
            path_of(repository.path, number).write_text(text)
        recorder.look(is_last=True)
    stored = sum(path.stat().st_size for path in Path(recorder.store.path).rglob("*"))
    changed = runs * 3 * CHANGED_FILE_BYTES
    return Figure(title, stored / 1024, changed / 1024, "KB", "those files", at_most=2)
