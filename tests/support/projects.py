"""A real git repository as a work folder, and a run recorded in the test's own process."""

import io
import json
import os
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import sfa_logging
from sfa_logging._cli.main import main
from sfa_logging._files.reading import files_of
from sfa_logging._files.store import FileStore
from sfa_logging.testing import capture_runs
from tests.support.llm_calls import recording
from tests.support.programs import require

GIT_IDENTITY = {
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
}


def git(folder, *arguments, **options):
    """Run git in a folder, and return what it printed."""
    env = {**os.environ, **GIT_IDENTITY, "GIT_OPTIONAL_LOCKS": "0"}
    command = ["git", "-C", str(folder), *map(str, arguments)]
    done = subprocess.run(command, env=env, capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout).rstrip("\n")


def snapshot(folder, *, with_git=False):
    """Return each file's mode and bytes, each link's target, and each empty folder."""
    found = {}
    for parent, folders, files in os.walk(folder):
        if not (folders or files) and parent != str(folder):
            found[Path(parent).relative_to(folder).as_posix() + "/"] = None
        for name in folders + files:
            path = Path(parent, name)
            key = path.relative_to(folder).as_posix()
            if path.is_symlink():
                found[key] = os.readlink(path)
            elif path.is_file() and (with_git or name != ".git"):
                found[key] = stat.S_IMODE(path.stat().st_mode), path.read_bytes()
        if ".git" in folders and not with_git:
            folders.remove(".git")
    return found


class Project:
    """A work folder, with the sandbox whose log records it."""

    def __init__(self, sandbox, path):
        self.sandbox = sandbox
        self.path = path
        self.store = FileStore(str(sandbox.log.parent / "runs"))

    def git(self, *arguments, **options):
        return git(self.path, *arguments, **options)

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, name):
        return (self.path / name).read_bytes().decode()

    def commit(self, message="Work"):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    @contextmanager
    def recorded(self, env=None, **options):
        """Treat the block as an agent's process. Afterwards the result has `id` and `files`."""
        with recording(self.sandbox, env, **{"work_folder": self.path, **options}) as result:
            yield result
        result.id = result.run and result.run.run_id
        result.files = result.run and files_of(result.run)

    def cli(self, *arguments):
        """Run `sfa-log` in this process, which is quicker. `data` is its stdout as bytes."""
        stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="")
        stderr = io.StringIO()
        with capture_runs(), mock.patch.multiple(sys, stdout=stdout, stderr=stderr):
            status = main(["--file", str(self.sandbox.log), *map(str, arguments)])
        data = stdout.buffer.getvalue()
        out = data.decode(errors="replace")
        return SimpleNamespace(status=status, data=data, out=out, err=stderr.getvalue())

    def json(self, *arguments):
        result = self.cli(*arguments, "--json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    def changes(self, reference="last"):
        """Return the call, kind and path of each change."""
        listed = self.json("files", reference)["changes"]
        return [(change["call"], change["change"], change["path"]) for change in listed]

    def stored_contents(self):
        """Return the bytes of every object in the store."""
        folder = self.store.objects_folder
        names = os.listdir(folder) if os.path.isdir(folder) else []
        return [self.store.read(name)[1] for name in names]


@contextmanager
def turn(tool="bash", **arguments):
    """Make one LLM call, and treat the block as the tool that its reply asked for."""
    run = sfa_logging.current_run()
    with run.llm("local", "Go on"):
        pass
    with run.tool(tool, arguments):
        yield


@pytest.fixture
def project(sandbox, monkeypatch):
    """The sandbox's working folder as a repository with one commit, and the current folder."""
    require("git")
    made = Project(sandbox, sandbox.work)
    made.git("init", "--quiet", "--initial-branch=main")
    made.write("app.py", "".join(f"line {number}\n" for number in range(1, 21)))
    made.write("docs/notes.md", "# Notes\n")
    made.write(".gitignore", ".venv/\nbuild/\n*.log\n")
    made.commit("Start")
    sandbox.env.update(GIT_IDENTITY)
    monkeypatch.chdir(sandbox.work)
    return made
