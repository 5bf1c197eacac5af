"""Version 1 of the file store and of the files in a pack, which every release must read.

`samples/files-1` is what a scripted agent left that edited, committed and staged. Never change it.
"""

import shlex
import shutil

import pytest

from tests.support.programs import require
from tests.support.projects import Project, snapshot
from tests.support.sandbox import ROOT

SAMPLE = ROOT / "tests/samples/files-1"


@pytest.fixture
def shop(sandbox, monkeypatch):
    """A repository with the very commit that the sample's run began at."""
    require("git")
    shutil.copytree(SAMPLE, sandbox.log.parent)
    for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(name, "1800000000 +0000")
    project = Project(sandbox, sandbox.work)
    project.git("init", "--quiet", "--object-format=sha1")
    project.write("price.py", "PRICE = 10\n")
    project.commit("Start")
    monkeypatch.chdir(project.path)
    return project


@pytest.mark.posix
@pytest.mark.parametrize(
    ("reference", "password"), [("last", "hunter2-hunter2"), (SAMPLE / "editor.pack.jsonl", "***")]
)
def test_the_changes_and_the_folder(shop, reference, password):
    assert shop.changes(reference) == [
        (1, "modified", "price.py"),
        (2, "added", "db.yaml"),
        (2, "added", "link"),
        (2, "added", "logo.bin"),
        (2, "deleted", "notes/1.txt"),
    ]
    result = shop.json("restore", reference, "--to", "../end")
    assert result["notStored"] == [{"path": ".env", "reason": "ignored"}]
    assert snapshot(shop.path / "../end") == {
        "price.py": (0o644, b"PRICE = 12\n"),
        "db.yaml": (0o644, f"password: {password}\n".encode()),
        "link": "price.py",
        "logo.bin": (0o644, b"\0\1"),
        **{f"notes/{number}.txt": (0o644, b"note\n") for number in range(2, 18)},
    }


def test_the_commit(shop):
    command = shop.json("restore", "last", "--to", "../end")["fetch"]
    shop.git(*shlex.split(command)[1:])
    assert shop.git("log", "--format=%s", "FETCH_HEAD").split() == ["Raise", "Start"]
