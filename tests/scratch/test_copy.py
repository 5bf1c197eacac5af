"""Whatever a program does in a scratch copy, the real folder and its repositories are unharmed."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from sfa_logging._files.errors import FilesError
from sfa_logging._scratch import clear_away, copy_files, copying, folder, repositories
from sfa_logging._scratch.folder import NotCopiedError, ScratchFolder, scratch_folder_at
from sfa_logging._scratch.listing import FolderSize
from sfa_logging._scratch.temporary import ScratchRoot
from sfa_logging._trials.runner import BackgroundRunner
from tests.support.projects import GIT_IDENTITY, git, snapshot, turn
from tests.support.sandbox import wait_until
from tests.support.scratches import require_mount_namespace

pytestmark = pytest.mark.posix
COMMIT = "echo more >> app.py && git add --all && git commit -qm Scratch && git log --format=%s"


@pytest.fixture(autouse=True)
def temp(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("temp")
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    return path


@contextmanager
def copy_of(path, may_mount):
    scratch = ScratchFolder(str(path), may_mount=may_mount)
    try:
        scratch.fill()
        scratch.seal()
        assert scratch.is_moved != may_mount
        yield scratch
    finally:
        scratch.remove()
    assert not os.path.exists(scratch.root)


def shell(scratch, command):
    """Run a command in the copy, and return what it printed."""
    with tempfile.NamedTemporaryFile("r") as output:
        variables = scratch.environment({**os.environ, **GIT_IDENTITY})
        runner = BackgroundRunner(600, threading.Event())
        words = ["sh", "-c", f"exec > '{output.name}' 2>&1\n{command}"]
        status = scratch.run(runner, words, scratch.work_folder, variables)
        printed = output.read()
    assert status == 0, printed + runner.last_output
    return printed


def harmless(root, path, may_mount, command):
    """Run a command in a copy of `path`, and check that nothing below `root` has changed."""
    before = snapshot(root, with_git=True)
    with copy_of(path, may_mount) as scratch:
        printed = shell(scratch, command)
        assert scratch.real_changes() == []
    assert snapshot(root, with_git=True) == before
    return printed


def test_the_copy_is_exact_and_shares_no_file(project):
    project.write("run.sh", "#!/bin/sh\n").chmod(0o751)
    project.write(os.fsdecode(b"odd \xff\n name"), b"\0\r\n")
    project.write("build/locked/empty", "").parent.chmod(0o555)
    (project.path / "nothing").mkdir()
    (project.path / "link").symlink_to("app.py")
    os.link(project.path / "app.py", project.path / "hard")
    os.mkfifo(project.path / "pipe")

    with copy_of(project.path, False) as scratch:
        assert snapshot(scratch.copy) == snapshot(project.path)
        real, copied = (os.stat(Path(top, "hard")) for top in (project.path, scratch.copy))
        assert (copied.st_mtime_ns, copied.st_nlink) == (real.st_mtime_ns, 1)


@pytest.mark.parametrize("borrows", [False, True])
def test_commits_and_garbage_collection_stay_in_the_copy(project, may_mount, monkeypatch, borrows):
    if borrows:
        monkeypatch.setattr(repositories, "LARGEST_COPIED_OBJECTS", FolderSize(1, 1))
    (project.path / ".git/index.lock").touch()  # The user's own git is at work.
    command = f"{COMMIT} && git gc -q --prune=now && git fsck && ls .git/objects/info"

    printed = harmless(project.path, project.path, may_mount, command + " && rm -rf .git")

    assert (printed.startswith("Scratch\nStart\n"), "alternates" in printed) == (True, borrows)


@pytest.mark.parametrize("is_bare", [False, True])
def test_a_commit_in_a_linked_worktree_moves_nothing_real(project, tmp_path, may_mount, is_bare):
    main = project.path
    if is_bare:
        main = tmp_path / "bare.git"
        project.git("clone", "--quiet", "--bare", ".", main)
    linked = tmp_path / "linked"
    git(main, "worktree", "add", "--quiet", "-b", "side", linked)
    (linked / "staged.txt").touch()
    git(linked, "add", "staged.txt")
    command = f"git status --short --branch && {COMMIT} && git branch -D -q main"

    assert (
        harmless(tmp_path, linked, may_mount, command) == "## side\nA  staged.txt\nScratch\nStart\n"
    )


def test_the_users_other_worktrees_are_unknown_to_the_copy(project, tmp_path, may_mount):
    project.git("worktree", "add", "--quiet", tmp_path / "outside")
    project.git("worktree", "add", "--quiet", "build/inside")
    command = f"! git worktree remove --force outside 2> /dev/null && cd build/inside && {COMMIT}"

    assert harmless(tmp_path, project.path, may_mount, command) == "Scratch\nStart\n"


def test_submodules_and_nested_repositories_work_and_are_private(project, tmp_path, may_mount):
    project.git("clone", "--quiet", ".", tmp_path / "library")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "library", "sub")
    project.commit("Add a submodule")
    project.git("clone", "--quiet", tmp_path / "library", "build/nested")
    git(project.path / "build/nested", "config", "core.worktree", project.path / "build/nested")
    command = f"git status --short; (cd sub && {COMMIT}) && (cd build/nested && {COMMIT})"

    printed = harmless(tmp_path, project.path, may_mount, command + " && git status --short")

    assert printed == "Scratch\nStart\n" * 2 + " M sub\n"


def test_a_part_of_a_repository_is_copied_with_the_whole(project, may_mount):
    assert harmless(project.path, project.path / "docs", may_mount, COMMIT) == "Scratch\nStart\n"


def test_a_repository_of_dotfiles_above_the_folder_is_out_of_reach(home, may_mount):
    git(home, "init", "--quiet")
    (home / "notes").mkdir()
    assert "not a git repository" in harmless(home, home / "notes", may_mount, "! git add --all")


def test_emptying_an_ignored_link_to_a_folder_outside_spares_that(project, tmp_path, may_mount):
    project.write("../fast-disk/out/result", "real")
    project.write(".gitignore", "build\n")
    (project.path / "build").symlink_to(tmp_path / "fast-disk")

    command = "cat build/out/result && rm -rf build/* && ls build/"
    assert harmless(tmp_path, project.path, may_mount, command) == "real"


def test_a_linked_folder_that_is_too_large_to_copy_is_named(project, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "LARGEST_COPIED_IGNORED", FolderSize(0, 0))
    project.write("../data/set", "large")
    project.write(".gitignore", "data\n")
    (project.path / "data").symlink_to(tmp_path / "data")
    with copy_of(project.path, False) as scratch:
        assert scratch.notices[0].startswith(f"data still leads to the real {tmp_path / 'data'}")


def test_a_large_ignored_folder_is_overlaid_and_does_not_count(project, monkeypatch):
    require_mount_namespace()
    monkeypatch.setattr(folder, "LARGEST_COPIED_IGNORED", FolderSize(5, 1000))
    monkeypatch.setattr(folder, "LARGEST_COPIED", FolderSize(15, 10_000))
    for number in range(20):
        project.write(f".venv/lib/{number}.py", "real")
    before = snapshot(project.path, with_git=True)

    with copy_of(project.path, True) as scratch:
        assert os.listdir(Path(scratch.copy, ".venv")) == []
        assert shell(scratch, "cd .venv/lib; echo ! >> 1.py; cat 1.py; rm 2.py") == "real!\n"
        assert shell(scratch, "ls .venv/lib | wc -l; rm -rf .venv/*").strip() == "19"
    assert snapshot(project.path, with_git=True) == before
    with pytest.raises(NotCopiedError, match="more than 15 files"), copy_of(project.path, False):
        pass


def test_a_past_state_has_no_later_files_even_if_they_are_overlaid(project, monkeypatch, may_mount):
    monkeypatch.setattr(folder, "LARGEST_COPIED_IGNORED", FolderSize(1, 1000))
    with project.recorded() as run:
        for text in ("first", "second"):
            with turn():
                project.write("made", text)
    for name in ("build/1", "build/2", "later"):
        project.write(name, "")
    before = snapshot(project.path, with_git=True)

    state = run.files.at_call(2)
    with scratch_folder_at(state, str(project.path), may_mount=may_mount) as scratch:
        assert shell(scratch, "ls; cat made; rm made") == "app.py\ndocs\nmade\nfirst"

    assert (snapshot(project.path, with_git=True), os.path.exists(scratch.root)) == (before, False)


def test_a_command_still_starts_in_a_copy_that_is_named_with_a_space(project):
    project.write(".venv/bin/tool", f"#!{project.path}/.venv/bin/python\nprint('ran')\n").chmod(
        0o755
    )
    (project.path / ".venv/bin/python").symlink_to(sys.executable)
    scratch = ScratchFolder(str(project.path), shown_as="/home/them/My Work", may_mount=False)
    try:
        scratch.fill()
        scratch.seal()
        assert shell(scratch, ".venv/bin/tool") == "ran\n"
    finally:
        scratch.remove()


@pytest.mark.parametrize("hooks", ["../shared-hooks", "hooks"])
def test_a_linked_folder_of_hooks_is_not_changed(project, tmp_path, may_mount, hooks):
    script = project.write("check.sh", "#!/bin/sh\necho checked\n")
    script.chmod(0o755)
    hooks_folder = (project.path / hooks).resolve()
    hooks_folder.mkdir()
    (hooks_folder / "pre-commit").symlink_to(script)
    shutil.rmtree(project.path / ".git/hooks", ignore_errors=True)
    (project.path / ".git/hooks").symlink_to(hooks_folder)

    assert "checked" in harmless(tmp_path, project.path, may_mount, COMMIT)
    assert (hooks_folder / "pre-commit").readlink() == script


def test_links_scripts_and_installers_files_lead_into_the_copy(project, tmp_path, may_mount):
    real = project.path
    (tmp_path / "shortcut").symlink_to(real)
    (real / "absolute").symlink_to(real / "app.py")
    (real / "indirect").symlink_to(tmp_path / "shortcut/app.py")
    project.write("tool", f"#!{real}/.venv/bin/sh\necho {real.name}\n").chmod(0o755)
    project.commit()
    packages = ".venv/lib/site-packages"
    for name in ("app.pth", "__editable___app_finder.py", "app.egg-link", "../../bin/activate"):
        project.write(f"{packages}/{name}", f"{real}/src\n")
    (real / ".venv/bin/sh").symlink_to("/bin/sh")
    project.write("../beside.txt", "beside\n")
    command = (
        f"git status --short; cat {packages}/* .venv/bin/activate | grep -cx $PWD/src;"
        " head -1 tool | grep -c $PWD; ./tool; cat ../beside.txt;"
        " echo a > absolute; echo b >> indirect; echo c >> ../shortcut/app.py; cat app.py"
    )

    assert harmless(tmp_path, real, may_mount, command) == "4\n1\nwork\nbeside\na\nb\nc\n"


def test_a_script_still_starts_when_its_first_line_has_grown_too_long(tmp_path):
    real = tmp_path / ("long" * 40)
    (real / "bin").mkdir(parents=True)
    (real / "bin/python3").symlink_to(os.path.realpath(sys.executable))
    (real / "tool").write_text(f"#!{real}/bin/python3\nimport sys; print(sys.executable)\n")
    (real / "tool").chmod(0o755)
    with copy_of(real, False) as scratch:
        assert shell(scratch, "./tool") == f"{scratch.copy}/bin/python3\n"


def test_an_environment_outside_imports_the_project_from_the_copy(project, tmp_path, may_mount):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "project.pth").write_text(f"{project.path / 'src'}\n")
    project.write("src/mine.py", "print('real')")
    command = f"echo 'print(1)' > src/mine.py && {tmp_path}/env/bin/python -B -c 'import mine'"

    assert harmless(tmp_path, project.path, may_mount, command) == "1\n"


def test_without_a_mount_python_is_kept_from_the_real_folder(project, tmp_path):
    attempts = f"""
        import os, pathlib, shutil, subprocess
        real = pathlib.Path({str(project.path)!r})
        for attempt in (
            lambda: (real / "app.py").write_text(""),
            lambda: (real / "app.py").unlink(),
            lambda: os.replace("app.py", real / "app.py"),
            lambda: shutil.rmtree(real / "docs"),
            lambda: os.chdir(real),
            lambda: subprocess.run(["touch", "new"], cwd=real),
            lambda: os.system(f"touch {{real}}/new"),
        ):
            try:
                attempt()
            except PermissionError:
                print("refused")
        open("app.py", "w").write((real / "app.py").read_text())
    """
    script = project.sandbox.write("../attempts.py", attempts)
    before = snapshot(project.path)
    with copy_of(project.path, False) as scratch:
        assert shell(scratch, f"{sys.executable} {script}") == "refused\n" * 7
        assert scratch.refused_paths() == [
            str(project.path / name) for name in ("", "app.py", "docs")
        ]
    assert snapshot(project.path) == before


def test_changes_to_the_real_folder_and_its_branches_are_seen(project):
    with copy_of(project.path, False) as scratch:
        project.write("build/new", "")
        (project.path / "docs/notes.md").unlink()
        project.git("branch", "new")
        project.write("logs/run.jsonl", "ours")
        changes = scratch.real_changes([str(project.path / "logs")])
    assert changes == ["build/new", "docs/notes.md", ".git/refs/heads/new"]


def test_the_home_folder_and_the_root_are_never_copied(home, temp):
    for path in (home, home.parent, "/"):
        with pytest.raises(NotCopiedError, match="is never copied"):
            ScratchFolder(str(path))
    assert os.listdir(temp) == []


def test_a_full_disk_is_explained_and_leaves_nothing(project, temp, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(copy_files, "_copy_file", fail)
    message = "No space left on device. TMPDIR can name another place"
    with pytest.raises(FilesError, match=message), copy_of(project.path, False):
        pass
    assert os.listdir(temp) == []


def test_only_an_old_copy_that_nobody_uses_is_cleared_away(project, temp):
    in_use = ScratchRoot(str(project.path))
    for name in ("abandoned", "recent"):
        project.write(temp / f"sfa-scratch-{name}/lock", "")
    for old in (in_use.path, temp / "sfa-scratch-abandoned"):
        os.utime(Path(old, "lock"), (time.time() - 7200,) * 2)
    (temp / "sfa-scratch-without_a_lock").mkdir()
    os.utime(temp / "sfa-scratch-without_a_lock", (time.time() - 7200,) * 2)

    ScratchRoot(str(project.path)).remove()

    assert set(os.listdir(temp)) == {os.path.basename(in_use.path), "sfa-scratch-recent"}
    in_use.remove()


def test_a_process_that_starts_while_the_others_end_is_ended_too(monkeypatch):
    listings = iter([{1: "agent"}, {1: "agent", 2: "server"}, {}])
    ended = []
    monkeypatch.setattr(clear_away, "_SECONDS_TO_END", 600)
    monkeypatch.setattr(clear_away, "processes_with", lambda variable, value: next(listings))
    monkeypatch.setattr(os, "kill", lambda pid, number: ended.append(pid))

    assert (clear_away.end_processes("root"), ended) == (["agent", "server"], [1, 2])


def test_several_copies_at_once_do_not_see_each_other(project, may_mount):
    def work(number):
        with copy_of(project.path, may_mount) as scratch:
            return shell(scratch, f"echo {number} >> mine && cat mine")

    assert list(ThreadPoolExecutor(3).map(work, range(3))) == ["0\n", "1\n", "2\n"]


def test_a_background_command_is_stopped_with_all_that_it_started(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    stop = threading.Event()
    runner = BackgroundRunner(600, stop)
    command = ["sh", "-c", "sleep 600 > pipe & sleep 600"]
    status = ThreadPoolExecutor(1).submit(runner.run, command, str(tmp_path), os.environ)
    with open(tmp_path / "pipe") as pipe:
        stop.set()
        assert pipe.read() == ""  # It ends only when the grandchild has gone.
    assert wait_until(status.done)
    assert (status.result(), runner.has_timed_out) == (-signal.SIGTERM, False)

    slow = BackgroundRunner(0.01, threading.Event())
    assert slow.run(["sleep", "600"], str(tmp_path), os.environ) == -signal.SIGTERM
    assert slow.has_timed_out


@pytest.fixture
def in_background(monkeypatch):
    monkeypatch.setattr(copying, "FEWEST_FILES_FOR_A_SUBPROCESS", 0)


def test_a_subprocess_copies_contents_permissions_and_times(project, in_background, monkeypatch):
    copy_file = copy_files._copy_file

    def copy_only_git_files(source, destination):
        assert "/.git/" in source
        return copy_file(source, destination)

    monkeypatch.setattr(copy_files, "_copy_file", copy_only_git_files)
    original = project.write("docs/größe\n.sh", "echo\n")
    original.chmod(0o550)
    with copy_of(project.path, False) as scratch:
        copied = Path(scratch.copy, "docs", original.name)
        assert copied.read_text() == "echo\n"
        assert copied.stat().st_mode == original.stat().st_mode
        assert not copied.samefile(original)
        assert copied.stat().st_mtime_ns == original.stat().st_mtime_ns
        assert copied.parent.stat().st_mtime_ns == original.parent.stat().st_mtime_ns


def test_the_files_are_copied_although_the_subprocess_fails(project, in_background, monkeypatch):
    monkeypatch.setattr(copy_files, "__file__", str(project.path / "missing.py"))
    with copy_of(project.path, False) as scratch:
        assert Path(scratch.copy, "app.py").read_text() == (project.path / "app.py").read_text()


def test_a_past_state_is_set_in_files_that_a_subprocess_copies(project, in_background, may_mount):
    with project.recorded() as run, turn():
        project.write("app.py", "by the run")
    project.write("docs/later", "")
    state = run.files.at_start()
    with scratch_folder_at(state, str(project.path), may_mount=may_mount) as scratch:
        assert shell(scratch, "git status --short") == ""


def test_a_file_that_is_saved_during_the_copy_is_set_back_too(project, monkeypatch):
    recorded = (project.path / "app.py").read_text()
    with project.recorded() as run, turn():
        project.write("made", "")
    finish_filling = ScratchFolder.finish_filling

    def save_and_finish(scratch):
        project.write("app.py", "saved meanwhile")
        return finish_filling(scratch)

    monkeypatch.setattr(ScratchFolder, "finish_filling", save_and_finish)
    with scratch_folder_at(run.files.at_start(), str(project.path), may_mount=False) as scratch:
        assert Path(scratch.copy, "app.py").read_text() == recorded
