import hashlib
import os
import sys

import pytest

from tests.support.checkpoints import WITH_FLAGS, Checkpoint
from tests.support.programs import require
from tests.support.sandbox import SET_UP

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
ARCHIVE = "import sfa_logging._layouts.checkpoints.archive as archive\n"


def write_all(sandbox, *names):
    for name in names:
        sandbox.write(name, f"# {name}\n")


def test_the_default_files_are_taken_from_any_working_folder(sandbox, checkpoints):
    kept = ["pyproject.toml", "README.md", "env.example", "src/pkg/a.py", "tests/test_a.py"]
    left = [".env", "key.pem", "data.csv", ".git/hooks/x.py", ".venv/lib/x.py", "e/pyvenv.cfg"]
    write_all(sandbox, *kept, *left, "e/lib/x.py", "node_modules/x.py")
    sandbox.run("", name="bin/tool", cwd=sandbox.root)
    checkpoint = checkpoints.only()
    assert set(checkpoint.code) == {*kept, "bin/tool"}
    assert checkpoint.skipped["e/"] == "a virtual environment"
    assert checkpoint.json("params.json")["script"] == "bin/tool"
    content = (sandbox.work / "src/pkg/a.py").read_bytes()
    index = [line.split() for line in checkpoint.sections["CODE SNAPSHOT (INDEX)"].splitlines()]
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    assert [digest, str(len(content)), "src/pkg/a.py"] in index
    inline = checkpoint.sections["CODE SNAPSHOT (INLINE)"]
    assert "===== FILE: src/pkg/a.py =====\n# src/pkg/a.py\n" in inline


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ([sys.executable, "job.py"], {"job.py", "README.md"}),
        (["sh", "job.py"], {"job.py", "README.md"}),
        (["./job.py"], {"job.py", "README.md"}),
        ([sys.executable, "-c", "pass"], set()),
    ],
)
@posix
def test_a_wrapped_commands_code_is_not_its_interpreters(sandbox, checkpoints, command, code):
    write_all(sandbox, "README.md")
    sandbox.write("job.py", "#!/bin/sh\n").chmod(0o700)
    sandbox.cli("run", "--", *command)
    assert set(checkpoints.only().code) == code


def test_the_code_is_as_it_was_at_the_start(sandbox, checkpoints):
    sandbox.write("helper.py", "before\n")
    sandbox.run("open('helper.py', 'w').write('changed')")
    assert checkpoints.only().code["helper.py"].strip() == b"before"


def test_a_script_in_the_home_folder_is_taken_alone(sandbox, checkpoints):
    write_all(sandbox, "pyproject.toml", "diary.py")
    sandbox.run("", env={"HOME": sandbox.work, "USERPROFILE": sandbox.work})
    assert set(checkpoints.only().code) == {"agent.py"}


def test_the_code_of_python_c_is_saved(sandbox, checkpoints):
    write_all(sandbox, "stranger.py")
    sandbox.execute(sandbox.python, "-c", SET_UP, "one", "two")
    assert checkpoints.only().code == {"_command.py": SET_UP.encode()}
    assert checkpoints.only().json("params.json")["arguments"] == ["one", "two"]


@pytest.mark.parametrize("place", ["__init__", "__main__"])
def test_a_package_run_with_m_is_saved_whole(sandbox, checkpoints, place):
    write_all(sandbox, "pkg/__init__.py", "pkg/__main__.py", "pkg/part.py")
    sandbox.agent("", f"pkg/{place}.py")
    sandbox.execute(sandbox.python, "-m", "pkg")
    assert set(checkpoints.only().code) == {"pkg/__init__.py", "pkg/__main__.py", "pkg/part.py"}
    assert checkpoints.only().json("params.json")["module"] == "pkg"


@pytest.mark.parametrize("saved", ["{}\n{}\n{}\n{}", "\ufeff{}\r\n\r\n{}  \r\n{}\r\n{}\r\n"])
def test_what_checkpointignore_matches_is_stored_nowhere(sandbox, checkpoints, saved):
    rules = saved.format("private/", "*_local.py", "!keep_local.py", "*.csv")
    (sandbox.work / ".checkpointignore").write_bytes(rules.encode())
    for name in ("private/a.py", "my_local.py", "made.csv"):
        sandbox.write(name, "confidential words")
    write_all(sandbox, "keep_local.py")
    code = "run.artifact('made.csv'); run.artifact('private')"
    sandbox.run(code, "--include", "private/a.py", set_up=WITH_FLAGS)
    assert set(checkpoints.only().code) == {"agent.py", "keep_local.py"}
    assert b"confidential words" not in checkpoints.only().everything()


def test_an_ignore_file_that_cannot_be_read_forbids_everything(sandbox, checkpoints):
    (sandbox.work / ".checkpointignore").write_text("secret.py", encoding="utf-16")
    assert sandbox.run("").stderr == ""
    assert checkpoints.only().code == {}
    assert checkpoints.only().skipped == {"every file": ".checkpointignore is not UTF-8 text"}


def test_include_and_exclude_change_the_set_and_only_a_name_brings_in_keys(sandbox, checkpoints):
    write_all(sandbox, "data/a.csv", "tests/t.py", ".env", "id_rsa", "named.pem")
    flags = ["--include", "*", "--include", "named.pem", "--exclude", "tests/", "--exclude", "!"]
    sandbox.run("", *flags, set_up=WITH_FLAGS)
    assert set(checkpoints.only().code) == {"agent.py", "data/a.csv", "named.pem"}
    assert set(checkpoints.only().skipped) == {".env", "id_rsa", "a rule"}


@pytest.mark.parametrize("earlier", ["", SET_UP], ids=["at the start", "after the start"])
def test_flags_leave_out_the_snapshot_or_its_inline_copy(sandbox, checkpoints, earlier):
    sandbox.run("", "--no-inline-code", set_up=earlier + WITH_FLAGS)
    sandbox.run("", "--no-code-snapshot", set_up=earlier + WITH_FLAGS)
    archive_only, neither = checkpoints.all()
    assert set(archive_only.code) == {"agent.py"}
    assert "code.tar.gz" not in neither.names
    for checkpoint in (archive_only, neither):
        assert "FILE" not in checkpoint.sections["CODE SNAPSHOT (INLINE)"]


@posix
def test_links_and_odd_files_are_listed_and_never_fatal(sandbox, checkpoints):
    (sandbox.root / "outside.py").write_text("outside words")
    sandbox.write(".env", "private words")
    write_all(sandbox, "real.py", "line\n--- METADATA ---\n.py")
    links = {"out.py": "../outside.py", "env.py": ".env", "loop": ".", "self.py": "self.py"}
    for name, target in {**links, "alias.py": "real.py"}.items():
        (sandbox.work / name).symlink_to(target)
    os.mkfifo(sandbox.work / "pipe.py")
    result = sandbox.run("")
    checkpoint = checkpoints.only()
    assert (result.returncode, result.stderr) == (0, "")
    assert set(checkpoint.skipped) == {*links, "pipe.py"}
    assert checkpoint.code["alias.py"] == b"# real.py\n"
    assert "Skipped: pipe.py (not a regular file)" in checkpoint.sections["CODE SNAPSHOT (INDEX)"]
    assert b"words" not in checkpoint.everything()


def test_an_unreadable_file_is_a_note(sandbox, checkpoints):
    write_all(sandbox, "locked.py")
    # File modes do not stop root.
    refuse = (
        "import sys\n"
        "def refuse(event, details):\n"
        "    if event == 'open' and str(details[0]).endswith('locked.py'):\n"
        "        raise PermissionError(13, 'Permission denied')\n"
        "sys.addaudithook(refuse)\n"
    )
    assert sandbox.run("", set_up=refuse + SET_UP).stderr == ""
    assert checkpoints.only().skipped == {"locked.py": "Permission denied"}


def test_ignored_folders_are_never_listed(sandbox, checkpoints):
    write_all(sandbox, "env/pyvenv.cfg", "env/lib/a.py", "big/a.py", "src/a.py", ".git/a.py")
    sandbox.write(".checkpointignore", "big")
    watch = (
        "import sys\nlisted = []\n"
        "sys.addaudithook(lambda event, given: event == 'os.scandir' and listed.append(given))\n"
    )
    result = sandbox.run("print(*(place for place, in listed), sep='\\n')", set_up=watch + SET_UP)
    assert {os.path.relpath(line, sandbox.work) for line in result.stdout.split()} == {".", "src"}


def test_a_file_past_the_limit_is_skipped(sandbox, checkpoints):
    with open(sandbox.work / "huge.py", "wb") as file:
        file.truncate(10 * 2**20 + 1)
    sandbox.run("")
    assert checkpoints.only().skipped == {"huge.py": "larger than 10 MB"}


@pytest.mark.parametrize(
    ("limit", "count"),
    [
        (ARCHIVE + "archive.MOST_FILES = 5\n", 5),
        (ARCHIVE + "archive.LARGEST_SNAPSHOT = 3500\n", 4),
        (ARCHIVE.replace("archive", "selection") + "selection.MOST_ENTRIES = 6\n", 5),
    ],
    ids=["files", "bytes", "entries"],
)
def test_a_huge_tree_is_cut_off_after_the_script(sandbox, checkpoints, limit, count):
    for number in range(20):
        sandbox.write(f"lib/m{number}.py", "#" * 1000)
    sandbox.run("", name="z.py", set_up=limit + SET_UP)
    assert next(iter(checkpoints.only().code)) == "z.py"
    assert len(checkpoints.only().code) == count
    assert list(checkpoints.only().skipped) == ["the rest"]


@pytest.mark.parametrize("directory", ["kept", "."])
def test_earlier_checkpoints_in_the_project_stay_out(sandbox, directory):
    for name in ("one", "two"):
        flags = ["--checkpoint-dir", directory, "--run-id", name, "--include", "*"]
        sandbox.run("", *flags, set_up=WITH_FLAGS)
    assert set(Checkpoint(sandbox.work / directory / "two").code) == {"agent.py"}


@pytest.mark.warns("cannot record the files .* git is not installed")
def test_git_and_the_dependencies_are_described(sandbox):
    git = require("git")
    sandbox.write("pyproject.toml", '[project]\ndependencies = ["rich>=13"]\n')
    agent = sandbox.agent("", set_up=WITH_FLAGS)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "start"]):
        assert sandbox.execute(git, *command).returncode == 0

    def info(name, **options):
        sandbox.execute(sandbox.python, agent, "--checkpoint-dir=k", f"--run-id={name}", **options)
        return Checkpoint(sandbox.work / "k" / name).json("system_info.json")

    first = info("first")
    assert first["git_sha"] == sandbox.execute(git, "rev-parse", "HEAD").stdout.strip()
    assert first["pyproject_deps"] == ["rich>=13"]
    assert first["python"] == sys.version.split()[0]
    assert info("second")["git_dirty"] is False
    sandbox.write("pyproject.toml", "not toml")
    third = info("third")
    assert (third["git_dirty"], third["pyproject_deps"]) == (True, None)
    assert "pyproject.toml" in third["notes"][0]
    without = info("without", env={"PATH": sandbox.root})
    assert (without["git_sha"], without["notes"][0]) == (
        None,
        "no git commit: git is not installed",
    )
