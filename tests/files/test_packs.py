"""Files in a pack: in another clone, masked, and from a sender who cannot be trusted."""

import json
import shutil

import pytest

from sfa_logging._files.errors import FilesError
from sfa_logging._files.reading import files_of
from sfa_logging._files.scratch import differences
from sfa_logging._journal.naming import FileFinder
from tests.support.projects import Project, git, snapshot, turn
from tests.support.scratches import apply_state

PASSWORD = "Tr0ub4dor-and-3"
TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def pack_of(project, *options):
    path = project.sandbox.root / "run.pack.jsonl"
    result = project.cli("pack", "last", "-o", path, *options)
    assert result.status == 0, result.err
    return path, result.err


def colleagues_clone(project, monkeypatch):
    """Return a clone of another name as the current folder, with the original and its log gone."""
    clone = Project(project.sandbox, project.sandbox.root / "their-clone")
    git(
        project.sandbox.root,
        "clone",
        "--quiet",
        "--no-local",
        "-b",
        "main",
        project.path,
        clone.path,
    )
    monkeypatch.chdir(clone.path)
    shutil.rmtree(project.sandbox.log.parent)
    project.path.rename(project.path.with_name("out-of-reach"))
    return clone


def packed_files(path):
    finder = FileFinder(str(path))
    return files_of(finder.run(finder.top))


def copy_at(state, clone):
    copy = clone.sandbox.root / "copy"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(clone.path, copy, symlinks=True)
    apply_state(state, str(copy), str(clone.path))
    return Project(clone.sandbox, copy)


def test_a_pack_gives_each_state_in_a_clone_of_another_name(project, monkeypatch):
    project.git("checkout", "--quiet", "-b", "topic")
    project.write("draft.txt", "Zürich\r\n")
    project.git("add", "draft.txt")
    start = snapshot(project.path), project.git("status", "--short", "--branch")
    with project.recorded(), turn():
        project.write("app.py", "new")
        project.write("logo.png", bytes(range(256)))
        project.write("latin.txt", b"caf\xe9")
        project.commit()
    end = snapshot(project.path)
    path, listing = pack_of(project)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))  # as git may check it out
    clone = colleagues_clone(project, monkeypatch)
    clone.write("theirs.py", "their later work")
    clone.commit()

    assert listing.split()[-4:] == ["app.py", "draft.txt", "latin.txt", "logo.png"]
    copy = copy_at(packed_files(path).at_start(), clone)
    assert (snapshot(copy.path), copy.git("status", "--short", "--branch")) == start
    assert snapshot(copy_at(packed_files(path).at_end(), clone).path) == end
    assert clone.cli("restore", path).status == 0
    assert (clone.read("app.py"), clone.read("theirs.py")) == ("new", "their later work")


def test_without_the_repository_a_pack_still_shows_its_changes(project, monkeypatch, tmp_path):
    with project.recorded(), turn():
        project.write("docs/notes.md", "# Notes\nMore\n")
    path, _ = pack_of(project)
    colleagues_clone(project, monkeypatch)
    monkeypatch.chdir(tmp_path)

    assert " # Notes\n+More\n" in project.cli("files", path, "docs/notes.md").out
    assert "which is not in a repository" in project.cli("restore", path, "--to", "out").err
    again = project.cli("pack", path, "-o", "-")
    assert sorted(again.data.splitlines()) == sorted(path.read_bytes().splitlines())


def test_no_files_leaves_them_out(project):
    with project.recorded(), turn():
        project.write("private.txt", "private words")
    path, listing = pack_of(project, "--no-files")

    assert "private" not in path.read_text() + listing
    assert packed_files(path) is None
    assert "was packed without the files" in project.cli("files", path).err


def test_whatever_leaves_the_store_is_masked(project, monkeypatch):
    project.write(".env", f"A={PASSWORD}\n")
    project.write("committed.yaml", f"password: {PASSWORD}\n")
    project.commit()
    with project.recorded() as result, turn():
        (project.path / ".env").unlink()
        project.write("committed.yaml", f"password: {PASSWORD}\nport: 1\n")
        project.write("settings.py", f'password = "{PASSWORD}"\ntoken = read_token()\n')
        project.write("state.db", b"\0\1 " + TOKEN.encode() + b" \0")
        project.write("wide.ini", f"password={PASSWORD}".encode("utf-16"))
    true_id = result.files.at_end().entry("settings.py").content_id
    end = snapshot(project.path)
    path, listing = pack_of(project)
    patch = project.cli("files", "last", "--patch")

    shown = path.read_text() + patch.out + project.cli("files", "last", ".").out
    shown += project.cli("files", "last", "settings.py").out
    assert [text for text in (PASSWORD, TOKEN, true_id) if text in shown] == []
    assert '+password = "***"\n+token = read_token()' in patch.out
    assert "has *** for secrets in committed.yaml, settings.py" in patch.err
    assert "settings.py (secrets masked)" in listing
    assert differences(packed_files(path).at_end(), str(project.path)) == []
    assert end["settings.py"][1].count(PASSWORD.encode()) == 1

    clone = colleagues_clone(project, monkeypatch)
    before = snapshot(clone.path)
    assert snapshot(copy_at(packed_files(path).at_start(), clone).path) == before
    assert "the pack has *** for secrets" in clone.cli("restore", path).err
    assert snapshot(clone.path) == before
    result = clone.cli("restore", path, "--to", "../out")
    assert "Not stored, as it holds a secret: state.db" in result.out
    assert (clone.path / "../out/wide.ini").read_bytes().decode("utf-16") == "password=***"


def test_secrets_and_patterns_that_only_the_run_knew_do_not_leave(project):
    project.write("phrase.txt", "correct horse\n")
    project.commit()
    with project.recorded(secrets=["correct horse"], secret_patterns=[r"ACME-\d{6}"]), turn():
        project.write("phrase.txt", "removed\n")
        project.write("orders.txt", "ACME-123456\n")
    path, _ = pack_of(project)
    shown = path.read_text() + project.cli("files", "last", ".").out

    assert "+***" in shown
    assert [text for text in ("correct horse", "ACME") if text in shown] == []
    for point in ("0", "1"):
        assert project.cli("restore", "last", "--at", point).status == 0
    assert project.read("phrase.txt") == "correct horse\n"
    assert copy_at(packed_files(path).at_start(), project).read("phrase.txt") == "correct horse\n"
    project.cli("restore", "last")
    assert project.read("orders.txt") == "ACME-123456\n"


def test_a_secret_in_the_name_of_the_work_folder_does_not_leave(project):
    project.write(f"jobs/{TOKEN}/notes.txt", "old")
    project.commit()
    with project.recorded({"SFA_LOGGING_WORKFOLDER": str(project.path / "jobs" / TOKEN)}), turn():
        project.write(f"jobs/{TOKEN}/notes.txt", "new")
    path, _ = pack_of(project)

    assert '"subfolder":"jobs/***/"' in path.read_text()
    assert TOKEN not in path.read_text()


def edit_manifest(path, edit):
    lines = path.read_text().splitlines()
    for number, text in enumerate(lines):
        line = json.loads(text)
        if line.get("type") == "start":
            edit(line)
            lines[number] = json.dumps(line)
    path.write_text("\n".join(lines) + "\n")


@pytest.fixture
def tampered(project):
    """Return a function that makes a pack whose start has an entry of ours under other paths."""
    project.write("file.txt", "planted")
    (project.sandbox.root / "outside").mkdir()
    (project.path / "link").symlink_to(project.sandbox.root / "outside")
    with project.recorded():
        pass
    (project.path / "link").unlink()

    def make(name):
        def plant(start):
            rows = start["files"]["rows"]
            rows[name] = rows["file.txt"]

        path, _ = pack_of(project)
        edit_manifest(path, plant)
        return path

    return make


@pytest.mark.posix
@pytest.mark.parametrize(
    "name",
    ["../x", "docs/../../x", "{root}/x", ".git/config", "a/.GIT/hooks/x", ".git./x", "link/x", ""],
)
def test_a_path_that_leads_outside_is_refused(project, tampered, name):
    root = project.sandbox.root
    path = tampered(name.format(root=root))
    before = snapshot(root, with_git=True)
    result = project.cli("restore", path, "--to", root / "out")

    assert result.status == 1
    assert "is no plain file of the work folder" in result.err or "link is a link" in result.err
    assert snapshot(root, with_git=True) == before
    with pytest.raises(FilesError):
        copy_at(packed_files(path).at_start(), project)
    files = [path for path in root.rglob("*") if path.is_file()]
    assert {path.name for path in files if path.read_bytes() == b"planted"} == {"file.txt"}


@pytest.mark.posix
def test_a_name_that_no_file_can_have_is_refused(project, tampered):
    result = project.cli("restore", tampered("\ud800"), "--to", "../out")
    assert "is no plain file of the work folder" in result.err


def test_a_link_with_binary_contents_gives_a_message(project):
    project.write("logo.bin", b"\0\1")
    with project.recorded():
        pass
    path, _ = pack_of(project)
    edit_manifest(path, lambda start: start["files"]["rows"]["logo.bin"].update(mode="120000"))

    assert "target of a link is damaged" in project.cli("restore", path, "--to", "../out").err


def test_a_pack_does_not_choose_the_folder_that_is_written(project, tmp_path):
    with project.recorded(), turn():
        project.write("new.txt", "new")
    (project.path / "new.txt").unlink()
    (tmp_path / "victim").mkdir()
    path, _ = pack_of(project)
    edit_manifest(path, lambda start: start.update(folder=str(tmp_path / "victim")))

    assert project.cli("restore", path).status == 0
    assert (snapshot(tmp_path / "victim"), project.read("new.txt")) == ({}, "new")


@pytest.mark.parametrize(
    "fields",
    [
        {"git": {"head": "--output=x"}},
        {"files": []},
        {"time": "soon"},
        {"umask": None},
        {"subfolder": "a\0"},
        pytest.param({"folder": "\ud800"}, marks=pytest.mark.posix),
    ],
)
def test_a_malformed_manifest_gives_a_message(project, fields):
    with project.recorded():
        pass
    path, _ = pack_of(project)
    edit_manifest(path, lambda start: start.update(fields))

    assert "is damaged" in project.cli("files", path).err
    assert project.cli("show", path).status == 0
