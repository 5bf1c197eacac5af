"""The package, installed elsewhere, does its job and runs the tutorial. Nothing is downloaded."""

import shutil
import sysconfig
import zipfile

import pytest

from tests.support.manual import follow_tutorial
from tests.support.programs import require
from tests.support.sandbox import ROOT

PROJECT_FILES = ("setup.cfg", "pyproject.toml", "README.rst")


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


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_installed_package(sandbox, project, source):
    venv = sandbox.root / "venv"
    check(sandbox, sandbox.python, "-m", "venv", "--without-pip", venv)
    packages = sysconfig.get_path("purelib", vars={"base": venv})
    # The dependencies come from here, but not the hook that makes our install editable.
    with open(f"{packages}/dependencies.pth", "w") as file:
        file.write(sysconfig.get_path("purelib"))
    python, offline = venv / "bin/python", ("--no-index", "--no-deps", "--no-build-isolation")
    check(
        sandbox,
        python,
        "-m",
        "pip",
        "install",
        "--ignore-installed",
        *offline,
        source(sandbox, project),
    )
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
