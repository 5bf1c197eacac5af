"""`sfa-log restore`: its rule, its faults, and the run's commits."""

import os
import shlex
import shutil
import subprocess

import pytest

from sfa_logging._base import locks
from sfa_logging._files.location import scratch_variables
from sfa_logging._files.restore import undo_in_place
from tests.support.projects import Project, snapshot, turn
from tests.support.sandbox import wait_until
from tests.support.scratches import apply_state


@pytest.fixture
def edited(project):
    """A run of three calls. `folders` has the snapshot at each, and then at the end."""
    project.write("draft.txt", "uncommitted")
    folders = []
    with project.recorded() as result:
        for number in (1, 2, 3):
            folders.append(snapshot(project.path))
            with turn():
                project.write("app.py", f"version {number}\n")
                project.write(f"src/new{number}.py", f"new {number}\n")
                (project.path / "docs/notes.md").unlink(missing_ok=True)
                shutil.rmtree(project.path / "docs", ignore_errors=True)
    result.folders = [*folders, snapshot(project.path)]
    return result


def test_the_folder_goes_back_and_forth_between_calls(project, edited):
    for number in (2, 1, 3):
        assert project.cli("restore", "last", "--at", number).status == 0
        assert snapshot(project.path) == edited.folders[number - 1]
    result = project.cli("restore", "last")
    assert result.out == f"Wrote 2 files in {project.path}.\n"
    assert snapshot(project.path) == edited.folders[-1]
    assert project.cli("restore", "last").out.startswith("No file")


def test_work_on_other_files_stays(project, edited):
    project.write("draft.txt", "later work")
    project.write("src/mine.py", "later work")
    project.cli("restore", "last", "--at", "1")
    assert project.read("draft.txt") == project.read("src/mine.py") == "later work"
    assert not (project.path / "src/new1.py").exists()


LATER_WORK = {
    "app.py": lambda project: project.write("app.py", "mine"),
    "src/new2.py": lambda project: project.write("src/new2.py", "mine"),
    "docs": lambda project: project.write("docs", "a file where the folder was"),
    "docs/notes.md/mine": lambda project: project.write("docs/notes.md/mine", "mine"),
}


@pytest.mark.parametrize("path", LATER_WORK)
def test_later_work_refuses_the_whole_restore(project, edited, path):
    LATER_WORK[path](project)
    before = snapshot(project.path)
    result = project.cli("restore", "last", "--at", "1")

    assert result.status == 1
    assert f"would overwrite later work in {project.path}: {path}." in result.err
    assert snapshot(project.path) == before


@pytest.mark.posix
def test_nothing_is_written_through_a_link_that_stands_for_a_folder(project, edited, tmp_path):
    (tmp_path / "outside").mkdir()
    (project.path / "docs").symlink_to(tmp_path / "outside")
    assert project.cli("restore", "last", "--at", "1").status == 1
    assert os.listdir(tmp_path / "outside") == []


def test_a_file_that_could_not_be_brought_back_is_not_deleted(project):
    with project.recorded() as result, turn():
        project.write("server.key", "the only copy")
    assert "credential's name: server.key" in project.cli("restore", "last", "--at", "1").out
    assert project.read("server.key") == "the only copy"
    assert undo_in_place(result.files, str(project.path)).deleted == ["server.key"]


def test_bad_input(project, edited):
    assert "has no call 4: it made 3" in project.cli("restore", "last", "--at", "4").err
    for taken in (project.path, project.path / "app.py"):
        assert "is not an empty folder" in project.cli("restore", "last", "--to", taken).err
    assert snapshot(project.path) == edited.folders[-1]


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_at_any_rename_takes_all_back(project, edited, monkeypatch, failure):
    replace = os.replace
    for doomed in range(5):
        calls = []

        def failing(source, target, calls=calls, doomed=doomed):
            calls.append(source)
            if len(calls) == doomed + 1:
                raise failure
            replace(source, target)

        with monkeypatch.context() as patched:
            patched.setattr(os, "replace", failing)
            result = project.cli("restore", "last", "--at", "1")
        assert result.status == (1 if isinstance(failure, OSError) else 130)
        assert snapshot(project.path) == edited.folders[-1]


def test_a_file_that_cannot_be_put_back_is_kept_and_named(project, monkeypatch):
    with project.recorded(), turn():
        project.write("a.txt", "first")
        project.write("b.txt", "second")
    replace = os.replace
    done = []

    def failing_after_one(source, target):
        if done:
            raise OSError(5, "Input/output error")
        done.append(replace(source, target))

    with monkeypatch.context() as patched:
        patched.setattr(os, "replace", failing_after_one)
        result = project.cli("restore", "last", "--at", "1")

    assert (result.status, "a.txt could not be put back" in result.err) == (1, True)
    assert "first" in [path.read_text() for path in (project.path / ".sfa-restore").iterdir()]
    assert project.cli("restore", "last").status == 0
    assert (project.path / "a.txt").read_text() == "first"
    assert not (project.path / ".sfa-restore").exists()


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_among_new_folders_brings_back_the_file_that_stood_there(
    project, monkeypatch, failure
):
    with project.recorded(), turn():
        (project.path / "app.py").unlink()
        project.write("app.py/inner/part.py", "new")
    project.cli("restore", "last", "--at", "1")
    before = snapshot(project.path)
    mkdir = os.mkdir

    def failing(path, *arguments):
        if path.endswith("inner"):
            raise failure
        mkdir(path, *arguments)

    monkeypatch.setattr(os, "mkdir", failing)

    assert project.cli("restore", "last").status != 0
    assert snapshot(project.path) == before


@pytest.mark.posix
def test_a_full_disk_changes_nothing(project):
    with project.recorded(), turn():
        project.write("a.txt", "small")
        project.write("large.txt", "x" * 200_000)
    project.cli("restore", "last", "--at", "1")
    before = snapshot(project.path)
    code = """
        import resource, sys
        from sfa_logging._cli.main import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        main(["restore", "last", "--to", "../elsewhere"])
        sys.exit(main(["restore", "last"]))
    """
    result = project.sandbox.run(code, name="../restoring.py", set_up="")

    assert (result.returncode, result.stderr.count("File too large")) == (1, 2)
    assert "nothing is restored" in result.stderr
    assert snapshot(project.path) == before
    assert not (project.sandbox.root / "elsewhere").exists()


@pytest.mark.posix
@pytest.mark.parametrize(
    ("function", "calls"), [("replace", 0), ("replace", 2), ("rmdir", 0), ("replace", 4)]
)
def test_a_kill_in_the_middle_loses_nothing_and_the_next_restore_completes(
    project, edited, function, calls
):
    code = f"""
        import os
        from sfa_logging._cli.main import main
        original, done = os.{function}, []
        def dying(*paths):
            if len(done) == {calls}:
                os.kill(os.getpid(), 9)
            done.append(original(*paths))
        os.{function} = dying
        main(["restore", "last", "--at", "1"])
    """
    assert project.sandbox.run(code, name="../restoring.py", set_up="").returncode == -9

    first, last = edited.folders[0], edited.folders[-1]
    halfway = snapshot(project.path)
    for path in first.keys() | last.keys():
        assert halfway.get(path) in (first.get(path), last.get(path))
    assert ".sfa-restore" not in project.git("status", "--short")
    result = project.cli("restore", "last", "--at", "1")
    assert "an earlier restore was cut short" in result.err
    assert snapshot(project.path) == first


@pytest.mark.posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_in_the_middle_takes_all_back(project, edited, name):
    code = f"""
        import os, signal, sys
        from sfa_logging._cli.main import main
        signal.signal(signal.{name}, signal.SIG_DFL)
        rmdir = os.rmdir
        def signalled(path):
            os.rmdir = rmdir
            signal.raise_signal(signal.{name})
        os.rmdir = signalled
        sys.exit(main(["restore", "last", "--at", "1"]))
    """
    assert project.sandbox.run(code, name="../restoring.py", set_up="").returncode == 130
    assert snapshot(project.path) == edited.folders[-1]


def test_a_restore_that_ends_leaves_the_files_of_the_next_one_alone(project, edited, monkeypatch):
    release = locks.release
    draft = project.path / ".sfa-restore/1"

    def release_to_another_restore(descriptor):
        release(descriptor)
        draft.touch()

    monkeypatch.setattr(locks, "release", release_to_another_restore)
    undo_in_place(edited.files, str(project.path))

    assert draft.exists()


@pytest.mark.parametrize("damage", ["deleted", "altered", "cut"])
def test_damaged_contents_give_a_message_and_change_nothing(project, edited, damage):
    path = project.store.object_path(edited.files.at_call(2).entry("app.py").content_id)
    if damage == "deleted":
        os.unlink(path)
    elif damage == "cut":
        os.truncate(path, 5)
    else:
        shutil.copy(
            project.store.object_path(edited.files.at_end().entry("app.py").content_id), path
        )
    result = project.cli("restore", "last", "--at", "2")

    assert (result.status, "cannot read app.py" in result.err) == (1, True)
    assert "damaged" in result.err
    assert snapshot(project.path) == edited.folders[-1]
    assert "contents are missing" in project.cli("files", "last").out
    assert "cannot pack app.py" in project.cli("pack", "last", "-o", "-").err
    with project.recorded(), turn():  # A run that meets the same contents mends the store.
        project.write("other.py", "version 1\n")
    assert project.cli("restore", edited.id, "--at", "2").status == 0


def test_a_damaged_manifest_is_read_as_far_as_it_is_whole(project, edited):
    path = project.store.manifest_path(edited.id)
    with open(path) as file:
        lines = file.readlines()

    def rewrite(*kept):
        with open(path, "w") as file:
            file.writelines(kept)

    rewrite(*lines[:2], "garbage\n", *lines[3:])
    assert "has a damaged line" in project.cli("restore", "last").err
    assert {call for call, _, _ in project.changes()} == {1}
    rewrite(*lines[:2], lines[2][:30])
    assert "the rest could not be written" in project.cli("restore", "last").err
    rewrite(lines[0].replace('"v":1', '"v":2'))
    assert "newer sfa-logging" in project.cli("files", "last").err
    rewrite("[]\n")
    assert "is damaged" in project.cli("files", "last").err
    os.unlink(path)
    assert "are missing from" in project.cli("files", "last").err
    assert snapshot(project.path) == edited.folders[-1]


def test_a_base_commit_that_is_gone_is_named(project, edited):
    base = project.git("rev-parse", "HEAD")
    project.git("commit", "--quiet", "--amend", "--message", "Rebased")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "--quiet", "--prune=now")
    target = project.sandbox.root / "restored"
    result = project.cli("restore", "last", "--to", target)

    assert f"the commit {base[:12]}, which is not in a repository" in result.err
    assert not target.exists()
    assert len(project.changes()) == 7
    assert project.cli("restore", "last", "--at", "1").status == 0  # Its blobs are still there.
    assert snapshot(project.path) == edited.folders[0]


def test_two_agents_in_one_repository_are_named_and_neither_is_disturbed(project):
    code = """
        import os, time
        with run.llm("local", "Hello"):
            open("theirs.txt", "w").write("theirs")
        open("../written", "w").close()
        while not os.path.exists("../done"):
            time.sleep(0.01)
    """
    sandbox = project.sandbox
    other = sandbox.start(
        sandbox.python, sandbox.agent(code, "../other.py"), env={"SFA_LOGGING_RECORD": 1}
    )
    wait_until((sandbox.root / "written").exists)
    with project.recorded() as mine, turn():
        project.write("mine.txt", "mine")

    assert "may have made some of these changes" in project.cli("files", mine.id).err
    refusal = project.cli("restore", mine.id, "--at", "1")
    assert (refusal.status, "is at work in" in refusal.err) == (1, True)
    (sandbox.root / "done").touch()
    assert other.communicate() == ("", "")
    assert project.cli("restore", mine.id, "--at", "1").status == 0
    assert project.read("theirs.txt") == "theirs"


def in_scratch(project, replayed):
    """Return a copy of the folder as a run found it, and the environment of a replay in it."""
    copy = project.sandbox.root / "scratch" / "work"
    variables = scratch_variables(str(project.path), str(copy), replayed.id)
    shutil.copytree(project.path, copy, symlinks=True)
    apply_state(replayed.files.at_start(), str(copy), str(project.path))
    return Project(project.sandbox, copy), variables


def test_a_fork_comes_home_with_its_commits_and_ignored_files(project):
    project.write("old.log", "before\n")
    project.write(".venv/site.py", "untouched")
    with project.recorded() as original, turn():
        project.write("app.py", "first try")
        project.write("dead_end.py", "only in the original")
        project.write("build/out.txt", "first")
    scratch, variables = in_scratch(project, original)
    with scratch.recorded(variables) as fork, turn():
        scratch.write("app.py", "second try")
        scratch.write("old.log", "before\nafter\n")
        scratch.write("build/out.txt", "second")
        scratch.git("checkout", "--quiet", "-b", "side")
        side = scratch.commit("Side")
        scratch.git("checkout", "--quiet", "-b", "fix")
        head = scratch.commit("Fix")
    expected = snapshot(scratch.path)
    shutil.rmtree(scratch.path)
    git_before = snapshot(project.path / ".git", with_git=True)
    result = project.cli("restore", fork.id)

    assert fork.run.process["workFolder"] == fork.files.folder == str(project.path)
    assert snapshot(project.path) == expected, result.err
    assert snapshot(project.path / ".git", with_git=True) == git_before
    assert b"untouched" not in project.stored_contents()
    subprocess.run(shlex.split(result.out.splitlines()[-1]), check=True, capture_output=True)
    assert project.git("rev-parse", "FETCH_HEAD", "sfa/side").split() == [head, side]
    assert project.git("show", "FETCH_HEAD:app.py") == "second try"
    project.git("fsck", "--strict")


@pytest.mark.parametrize("path", ["old.log", "build/out.txt"])
def test_an_ignored_file_that_the_user_changed_is_not_overwritten(project, path):
    project.write("old.log", "before")
    with project.recorded() as original, turn():
        project.write("build/out.txt", "first")
    scratch, variables = in_scratch(project, original)
    with scratch.recorded(variables), turn():
        scratch.write(path, "from the replay")
    project.write(path, "the user's own")

    assert f"later work in {project.path}: {path}." in project.cli("restore", "last").err
    assert project.read(path) == "the user's own"


def test_what_a_replay_wrote_and_we_may_not_store_is_named(project):
    with project.recorded() as original:
        pass
    scratch, variables = in_scratch(project, original)
    with scratch.recorded(variables) as fork, turn():
        scratch.write(".env", "A=1")
        scratch.write("a.txt", "a")
        scratch.commit()
    result = project.cli("restore", "last")

    assert fork.files.unstored_paths() == [".env"]
    assert "Not stored, as it has a credential's name: .env" in result.out
    assert "commits cannot be fetched" in result.err
    assert project.read("a.txt") == "a"
