"""Recording the work folder: what a look takes, and how the store grows."""

from __future__ import annotations

import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.measure import Figure, environment, medians, seconds_of
from benchmarks.startup import plain_python
from sfa_logging._files.location import WorkFolder
from sfa_logging._files.recorder import FilesRecorder
from sfa_logging._files.store import FileStore

SIZES = (5_000, 50_000)
FILES_PER_FOLDER = 25
FILE_BYTES = 4_000
RUNS = {5_000: 100, 50_000: 10}
GIT = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
BARE = "import json, logging.config"
RECORDING = "import sfa_logging; sfa_logging.configure(record=True)"


def path_of(repository: Path, number: int) -> Path:
    folder = number // FILES_PER_FOLDER
    return repository / f"package{folder // 20}" / f"part{folder % 20}" / f"module{number}.py"


def make_repository(folder: Path, file_count: int) -> Path:
    """Return a packed repository whose index is up to date, as after some days of use."""
    repository = folder / f"repository{file_count}"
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


def start_recorder(repository: Path, store: FileStore, run_id: str) -> FilesRecorder:
    work_folder = WorkFolder(str(repository), str(repository), str(repository), None)
    recorder = FilesRecorder(work_folder, store, run_id, tuple)
    recorder.start("benchmark")
    return recorder


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def look_seconds(repository: Path, store: FileStore) -> dict[str, float]:
    """Time `git status`, a look that finds an edit or a new file, and a run's first look."""
    recorder = start_recorder(repository, store, "looks")
    numbers = count()

    def after_an_edit() -> float:
        path_of(repository, 7).write_text(f"edit {next(numbers)}")
        return timed(recorder.look)

    def after_a_new_file() -> float:
        (repository / f"new{next(numbers)}.py").write_text("new")
        return timed(recorder.look)

    env = {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}
    contestants = {
        "git status": partial(seconds_of, [*GIT, "status"], env, repository),
        "a look that finds an edit": after_an_edit,
        "a look that finds a new file": after_a_new_file,
        "a run's first look": lambda: timed(partial(start_recorder, repository, store, "first")),
    }
    return medians(contestants, 9)


def store_growth(repository: Path, store: FileStore, file_count: int) -> Figure:
    """Nothing is committed between the runs, and the new text can hardly be compressed."""
    chance = random.Random(1)
    for run in range(RUNS[file_count]):
        recorder = start_recorder(repository, store, f"run-{run}")
        for number in chance.sample(range(file_count), 3):
            path_of(repository, number).write_text(chance.randbytes(FILE_BYTES // 2).hex())
        recorder.look(is_last=True)
    stored = sum(path.stat().st_size for path in Path(store.path).rglob("*"))
    changed = RUNS[file_count] * 3 * FILE_BYTES
    title = f"{file_count:,} files: the store after {RUNS[file_count]} runs that change three"
    return Figure(title, stored / 1024, changed / 1024, "KB", "those files", 2)


def whole_process(folder: Path) -> Iterator[Figure]:
    repository = make_repository(folder, 100)
    python = plain_python(folder)
    env = environment(folder)
    env.pop("SFA_LOGGING_RECORDFILES", None)
    contestants = {
        "bare": partial(seconds_of, [python, "-c", BARE], env, repository),
        "outside git": partial(seconds_of, [python, "-c", RECORDING], env, folder),
        "in a repository of 100 files": partial(
            seconds_of, [python, "-c", RECORDING], env, repository
        ),
    }
    seconds = medians(contestants, 40)
    bare = seconds.pop("bare")
    for name, taken in seconds.items():
        yield Figure(f"a process that records, {name}", taken * 1000, bare * 1000, "ms", "bare")


def figures(folder: Path) -> Iterator[Figure]:
    yield from whole_process(folder)
    looks = {}
    for file_count in SIZES:
        repository = make_repository(folder, file_count)
        seconds = look_seconds(repository, FileStore(str(folder / f"looks{file_count}")))
        looks[file_count] = dict(seconds)
        status = seconds.pop("git status")
        for name, taken in seconds.items():
            bound = None  # The larger repository is held by its growth, below.
            if file_count == SIZES[0] and "first" not in name:
                bound = 3
            title = f"{file_count:,} files: {name}"
            yield Figure(title, taken * 1000, status * 1000, "ms", "git status", bound)
        yield store_growth(repository, FileStore(str(folder / f"runs{file_count}")), file_count)
        shutil.rmtree(repository)
    small, large = (looks[size]["a look that finds an edit"] * 1000 for size in SIZES)
    yield Figure("a look at ten times the files", large, small, "ms", "at 5,000 files", 12)
