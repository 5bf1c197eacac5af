"""Making a copy of today's folder stand as a run had it."""

import os
import random
import shutil

import pytest

from sfa_logging._files.errors import FilesError, MissingCommitError
from sfa_logging._files.scratch import catch_up, differences, undo_in_copy
from tests.support.projects import Project, snapshot, turn
from tests.support.scratches import apply_state


def copy_of(project):
    copy = project.sandbox.root / "copy"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(project.path, copy, symlinks=True)
    return Project(project.sandbox, copy)


def applied(project, state):
    copy = copy_of(project)
    apply_state(state, str(copy.path), str(project.path))
    return copy


def git_view(project):
    """Return what an agent can see of a repository."""
    commands = ("status --short --branch", "log --format=%H", "show-ref", "ls-files --stage")
    return [project.git(*command.split()) for command in commands]


def test_files_and_repository_are_as_at_each_call_after_more_work(project):
    project.write("app.py", "staged")
    project.git("add", "app.py")
    project.write("app.py", "changed again")
    project.git("rm", "--quiet", "--cached", "docs/notes.md")
    project.write(".venv/python", "today's")
    (project.path / "empty").mkdir()
    seen = []
    with project.recorded() as result:
        for step in ("commit", "branch", "detach"):
            seen.append((snapshot(project.path), git_view(project)))
            with turn():
                project.write(f"empty/{step}.txt", step)
                if step == "branch":
                    project.git("checkout", "--quiet", "-b", "fix")
                project.commit(step)
                project.git("tag", f"after-{step}")
                if step == "detach":
                    project.git("checkout", "--quiet", "--detach")
                    project.write("build/out.o", "made by the run")
    project.git("checkout", "--quiet", "-B", "main", result.files.base.id)
    project.git("branch", "--quiet", "-D", "fix")
    project.git("tag", "-d", "after-commit", "after-branch", "after-detach")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "--quiet", "--prune=now")
    project.write("later/work.py", "later")
    project.commit("Later")
    project.write("docs/__pycache__/x.log", "a cache")
    project.write(".git/info/exclude", "__pycache__/\n")
    today = snapshot(project.path, with_git=True)

    for number, expected in enumerate(seen, 1):
        copy = applied(project, result.files.at_call(number))
        assert (snapshot(copy.path), git_view(copy)) == expected
    assert snapshot(project.path, with_git=True) == today


def test_what_was_not_stored_is_todays(project):
    project.write(".env", "A=old")
    with project.recorded() as result, turn():
        project.write("server.key", "made by the run")
    project.write(".env", "A=new")
    project.write(".venv/python", "made since")
    copy = applied(project, result.files.at_start())

    assert (copy.read(".env"), copy.read(".venv/python")) == ("A=new", "made since")
    assert not (copy.path / "server.key").exists()


def test_a_repository_that_the_run_made_or_cloned_is_not_there_yet(project):
    plain = Project(project.sandbox, project.sandbox.root / "plain")
    plain.write("task.txt", "task")
    before = snapshot(plain.path, with_git=True)
    with plain.recorded(record_files=True) as result, turn():
        plain.git("clone", "--quiet", project.path, "vendor/library")
        plain.git("init", "--quiet")

    assert snapshot(applied(plain, result.files.at_start()).path, with_git=True) == before


def test_the_repository_of_a_linked_worktree_is_never_written(project):
    linked = Project(project.sandbox, project.sandbox.root / "linked")
    project.git("worktree", "add", "--quiet", linked.path)
    with linked.recorded() as result, turn():
        linked.commit()
    before = snapshot(project.path, with_git=True)

    with pytest.raises(FilesError, match="leads to another repository"):
        applied(linked, result.files.at_start())
    assert snapshot(project.path, with_git=True) == before


def test_undoing_keeps_later_edits_and_needs_no_base_commit(project):
    original = project.read("app.py")
    with project.recorded() as result, turn():
        project.write("app.py", original.replace("line 2\n", "by the run\n"))
        project.write("docs/notes.md", "by the run")
        project.write("new/file.py", "by the run")
        project.write("build/out.o", "by the run")
    project.git("commit", "--quiet", "--amend", "--message", "Rebased")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "--quiet", "--prune=now")
    project.write("app.py", project.read("app.py").replace("line 19", "by the user"))
    project.write("docs/notes.md", "by the user")
    with pytest.raises(MissingCommitError):
        applied(project, result.files.at_start())
    copy = copy_of(project)

    assert undo_in_copy(result.files, str(copy.path)) == ["docs/notes.md"]
    assert copy.read("app.py") == original.replace("line 19", "by the user")
    assert sorted(snapshot(copy.path)) == [".gitignore", "app.py", "docs/notes.md"]


def test_undoing_takes_back_the_runs_commits_but_not_the_users_branches(project):
    project.git("branch", "mine")
    before = git_view(project)
    with project.recorded() as result, turn():
        project.git("checkout", "--quiet", "-b", "fix")
        project.write("app.py", "fixed")
        project.commit()
    copy = copy_of(project)

    assert undo_in_copy(result.files, str(copy.path)) == []
    assert git_view(copy) == before


def test_catching_up_puts_the_true_bytes_in_place_of_masked_ones(project):
    with project.recorded() as result:
        with turn():
            project.write("settings.py", 'password = "testpass123"')
        with turn():
            project.write("later.py", "later")
    copy = applied(project, result.files.at_start())
    copy.write("settings.py", 'password = "***"')
    assert differences(result.files.at_call(2), str(copy.path)) == ["settings.py"]

    catch_up(result.files, 2, str(copy.path))
    assert differences(result.files.at_call(2), str(copy.path)) == []
    assert differences(result.files.at_end(), str(copy.path)) == ["later.py"]
    catch_up(result.files, 3, str(copy.path))
    assert snapshot(copy.path) == snapshot(project.path)


NAMES = ["a", "b", "a/b", "a/c", "a/b/c", "d e/f", "docs/notes.md", "app.py", "ü\udcff", "-x"]


def clear_way(root, name):
    """Remove whatever stands at a path, or where it needs a folder."""
    path = root / name
    for part in (*reversed(path.relative_to(root).parents[:-1]), name):
        if (root / part).is_symlink() or (root / part).is_file():
            (root / part).unlink()
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def edit_at_random(project, chance):
    files = [
        project.path / name
        for name, value in sorted(snapshot(project.path).items())
        if isinstance(value, tuple) and name != ".gitignore"
    ]
    action = chance.choice(
        ["write", "link", "folder", "delete", "chmod", "rewrite", "rename", "stage", "commit"]
    )
    if action in ("write", "link", "folder", "delete"):
        path = clear_way(project.path, chance.choice(NAMES))
        if action == "write":
            path.write_bytes(chance.choice([b"", b"x\r\n", b"x\n", chance.randbytes(50)]))
        elif action == "link":
            path.symlink_to(chance.choice(["app.py", "/", "nowhere"]))
        elif action == "folder":
            path.mkdir()
    elif action == "stage":
        project.git("add", "--all")
    elif action == "commit":
        project.commit()
    elif files and action == "chmod":
        chance.choice(files).chmod(chance.choice([0o644, 0o755, 0o600]))
    elif files and action == "rewrite":
        path = chance.choice(files)
        status = path.stat()
        path.write_bytes(chance.randbytes(status.st_size))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    elif files:
        moved = chance.choice(files).rename(project.sandbox.root / "moving")
        moved.rename(clear_way(project.path, chance.choice(NAMES)))


def without_folders(files):
    return {path: value for path, value in files.items() if not path.endswith("/")}


@pytest.mark.posix
@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_FILES_SEEDS", 4))))
def test_random_edits_are_restored_exactly_at_every_call(project, seed):
    chance = random.Random(seed)
    for _ in range(6):
        edit_at_random(project, chance)
    seen = []
    with project.recorded() as result:
        for _ in range(8):
            seen.append((snapshot(project.path), project.git("ls-files", "--stage")))
            with turn():
                for _ in range(chance.randint(0, 4)):
                    edit_at_random(project, chance)

    for number in chance.sample(range(1, 9), 8):
        files, index = seen[number - 1]
        target = project.sandbox.root / f"at-{number}"
        assert project.cli("restore", "last", "--at", number, "--to", target).status == 0
        assert snapshot(target) == files
        copy = applied(project, result.files.at_call(number))
        assert (snapshot(copy.path), copy.git("ls-files", "--stage")) == (files, index)
        assert project.cli("restore", "last", "--at", number).status == 0
        assert without_folders(snapshot(project.path)) == without_folders(files)
