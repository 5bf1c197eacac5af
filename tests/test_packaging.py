"""The package, installed elsewhere, does its job and runs the tutorial. Nothing is downloaded."""

import os
import shutil
import sysconfig
import zipfile

import pytest

from tests.support.manual import follow_tutorial
from tests.support.programs import require
from tests.support.replays import TALK
from tests.support.sandbox import ROOT

PROJECT_FILES = ("setup.cfg", "setup.py", "pyproject.toml", "README.rst", "_sfa_startup.py")


@pytest.fixture
def project(sandbox):
    copy = sandbox.root / "project"
    shutil.copytree(
        ROOT / "sfa_logging", copy / "sfa_logging", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in PROJECT_FILES:
        shutil.copy(ROOT / name, copy)
    return copy


def check(sandbox, *command, **options):
    result = sandbox.execute(*command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def from_wheel(sandbox, project):
    check(sandbox, sandbox.python, "-m", "build", "--no-isolation", project)
    (wheel,) = (project / "dist").glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("sfa_logging/")}
    files = (path for path in (project / "sfa_logging").rglob("*") if path.is_file())
    assert packed == {
        path.relative_to(project).as_posix() for path in files if path.suffix != ".pyc"
    }
    return wheel


def from_git(sandbox, project):
    git = [require("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Import"]):
        check(sandbox, *git, *arguments, cwd=project)
    return f"git+{project.as_uri()}"


def install(sandbox, *arguments):
    """Make an environment, and return it with its site-packages."""
    venv = sandbox.root / "venv"
    check(sandbox, sandbox.python, "-m", "venv", "--without-pip", venv)
    packages = sysconfig.get_path("purelib", vars={"base": venv})
    # The dependencies come from here, but not the hook that makes our install editable.
    with open(f"{packages}/dependencies.pth", "w") as file:
        file.write(sysconfig.get_path("purelib"))
    options = "--ignore-installed", "--no-index", "--no-deps", "--no-build-isolation"
    check(sandbox, venv / "bin/python", "-m", "pip", "install", *options, *arguments)
    return venv, packages


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_installed_package(sandbox, project, source):
    venv, packages = install(sandbox, source(sandbox, project))
    python = venv / "bin/python"
    shutil.rmtree(project)

    where = check(sandbox, python, "-c", "import sfa_logging; print(sfa_logging.__file__)")
    check(sandbox, python, ROOT / "examples/project_surveyor.py", ROOT / "examples")
    tree = check(sandbox, venv / "bin/sfa-log", "tree", "last")
    check(sandbox, venv / "bin/sfa-log", "report", "last", "-o", "page.html")

    assert where.startswith(packages)
    assert "└─ line-counter" in tree
    assert "project-surveyor" in (sandbox.work / "page.html").read_text()
    if source is from_wheel:  # Once is enough, as pip makes a wheel of the repository too.
        follow_tutorial(sandbox, venv / "bin")


CHILDREN = """
    import shlex, subprocess, sys
    python = shlex.quote(sys.executable)
    for command in (f"PYTHONPATH=src {python}", f"{python} -I", f"{python} -E"):
        subprocess.run(f"{command} tool.py", shell=True)
"""
LOADED = """
import sitecustomize, sys
print(sitecustomize.greeting, [x for x in [*sys.modules, *sys.path] if x.startswith("sfa_logging")])
print([path for path in sys.path if path.endswith("startup")])
"""


@pytest.mark.parametrize("flags", [[], ["--editable"]], ids=["wheel", "editable"])
def test_a_child_that_loses_or_ignores_pythonpath_is_reached(sandbox, server, project, flags):
    venv, packages = install(sandbox, *flags, project)
    sandbox.python = venv / "bin/python"
    sandbox.env.update(server.env, PYTHONPATH=None)
    sandbox.write("tool.py", TALK + "print(ask('Hi'))")

    budgeted = sandbox.run(CHILDREN, env={"SFA_LOGGING_MAXCALLS": 2})
    assert (budgeted.stdout, budgeted.stderr.count("is used up")) == ("Reply 1\nReply 2\n", 1)
    assert (len(server.requests), sandbox.line()["meta"]["workerUsage"]["workers"]) == (2, 3)

    recorded = sandbox.run(CHILDREN, env={"SFA_LOGGING_RECORD": 1})
    replayed = sandbox.cli("replay", "last")
    assert (replayed.stdout, "3 answered" in replayed.stderr) == (recorded.stdout, True)
    assert len(server.requests) == 5

    # It is also kept from the real folder, where a replay's scratch copy has another path.
    made = sandbox.work / "made"
    sandbox.write("tool.py", TALK + f"ask('Hi'); open({str(made)!r}, 'a').write('x')")
    sandbox.run(CHILDREN, env={"SFA_LOGGING_RECORD": 1})
    replayed = sandbox.cli("replay", "last", env={"SFA_REPLAY_NAMESPACE": 0})
    assert replayed.stderr.count("PermissionError: SFA_REPLAY") == 3
    assert made.read_text() == "xxx"

    # A child that makes no call keeps its own `sitecustomize`, and loads nothing of the package.
    sandbox.write("src/sitecustomize.py", "greeting = 'kept'")
    idle = check(sandbox, sandbox.python, "-c", LOADED, env={"PYTHONPATH": "src", "SFA_WATCH": 1})
    assert idle == "kept []\n[]\n"
    modules = check(sandbox, sandbox.python, "-c", "import sys; print(*sys.modules)").split()
    assert [name for name in modules if name.startswith(("sfa_", "_sfa_"))] == []

    # pytest would warn of a plugin's module that is loaded already, and the agent would read that.
    sandbox.write("test_nothing.py", "def test_nothing(): pass")
    tests = check(sandbox, sandbox.python, "-B", "-m", "pytest", "-q", env={"SFA_WATCH": 1})
    assert "1 passed in" in tests

    check(sandbox, sandbox.python, "-m", "pip", "uninstall", "--yes", "sfa-logging")
    assert [name for name in os.listdir(packages) if "sfa_" in name] == []
