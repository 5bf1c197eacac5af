"""`sfa-log files`, and the diffs behind it."""

import os
import random
import shutil

import pytest

from sfa_logging._files.line_diff import replacements
from tests.support.projects import Project, snapshot, turn


@pytest.fixture
def recorded(project):
    with project.recorded():
        with turn("edit_file"):
            project.write("app.py", project.read("app.py").replace("line 2\n", "second\n"))
            project.write("docs/temporary.md", "soon gone")
        with turn("bash"):
            project.write("app.py", project.read("app.py").replace("line 20\n", "last"))
            (project.path / "docs/temporary.md").unlink()
            project.write("build/out.o", "ignored")


def test_the_table(project, recorded):
    assert project.cli("files", "last").out.splitlines() == [
        "CALL  TOOL       CHANGE    PATH               LINES",
        "   1  edit_file  modified  app.py             +1 -1",
        "   1  edit_file  added     docs/temporary.md  +1 -0",
        "   2  bash       modified  app.py             +1 -1",
        "   2  bash       deleted   docs/temporary.md  +0 -1",
        "Not stored, as it is ignored: build/",
    ]


def test_several_paths_that_are_not_stored_share_a_line(project):
    project.write("a.log", "ignored")
    with project.recorded(), turn():
        project.write("b.log", "ignored")

    assert "Not stored, as they are ignored: a.log, b.log" in project.cli("files", "last").out


def test_one_files_history_by_any_spelling_of_its_path(project, recorded, monkeypatch):
    history = project.cli("files", "last", "app.py").out
    assert history.startswith(
        "Call 1, edit_file: modified app.py (+1 -1)\n@@ -1,5 +1,5 @@\n line 1\n-line 2\n+second\n"
    )
    assert "Call 2, bash: modified app.py" in history
    monkeypatch.chdir(project.path / "docs")
    for spelling in ("../app.py", "app.py", project.path / "app.py"):
        assert project.cli("files", "last", spelling).out == history
    assert len(project.json("files", "last", ".")["changes"]) == 2
    assert "changed no recorded file at docs/x" in project.cli("files", "last", "x").out
    assert "it is ignored: build/" in project.cli("files", "last", "../build/out.o").out


@pytest.mark.posix
def test_git_applies_the_patch(project):
    for name in ("gone", "mode", "type", "binary", "empty gone", "no newline"):
        project.write(name, b"" if name == "empty gone" else b"old")
    project.write("dos.txt", "a\r\nb\r\nc\r\n")
    project.commit()
    copy = Project(project.sandbox, project.sandbox.root / "copy")
    shutil.copytree(project.path, copy.path)
    with project.recorded():
        with turn():
            project.write("app.py", "x\n" + project.read("app.py").replace("line 15\n", ""))
            project.write("temporary", "gone by the end")
        with turn():
            for name in ("gone", "type", "empty gone", "temporary"):
                (project.path / name).unlink()
            (project.path / "mode").chmod(0o755)
            (project.path / "type").symlink_to("app.py")
            project.write("binary", bytes(range(256)) * 3)
            project.write("no newline", "old\nnew")
            project.write("dos.txt", "a\r\nB\r\nc\r\n")
            project.write("new empty", "")
            project.write(os.fsdecode(b'odd \xff"\n.txt'), b"\xff\x1b[2J\n")
    patch = project.cli("files", "last", "--patch")

    copy.git("apply", input=patch.data)
    assert (snapshot(copy.path), patch.err) == (snapshot(project.path), "")
    assert "\x1b" not in project.cli("files", "last", ".").out + project.cli("files", "last").out


@pytest.mark.parametrize("seed", range(5))
def test_the_replacements_turn_the_old_lines_into_the_new(seed):
    chance = random.Random(seed)
    for _ in range(200):
        lines = [b"%d" % number for number in range(chance.choice([2, 10, 60]))]
        old = chance.choices(lines, k=chance.randint(0, 30))
        new = [line for line in old if chance.random() < 0.8] + chance.choices(lines, k=2)
        result = list(old)
        for part in reversed(replacements(old, new)):
            result[part.old_start : part.old_end] = new[part.new_start : part.new_end]
        assert result == new


def test_a_large_file_with_edits_all_over_gets_a_small_diff():
    old = [b"line %d\n" % number for number in range(60_000)]
    new = [b"edited\n" if number % 3 == 0 else line for number, line in enumerate(old)]
    found = replacements(old, new)
    assert sum(part.old_end - part.old_start for part in found) == 20_000
