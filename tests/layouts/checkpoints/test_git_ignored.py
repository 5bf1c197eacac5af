"""A checkpoint leaves out what git ignores."""

import pytest

from tests.support.checkpoints import WITH_FLAGS, Checkpoints
from tests.support.programs import require

PASSWORD = "plain words of a pass phrase"


@pytest.fixture(autouse=True)
def git(sandbox):
    require("git")
    sandbox.env.update(XDG_CONFIG_HOME=None, GIT_CONFIG_NOSYSTEM=1)

    def run(*arguments):
        assert sandbox.execute("git", *arguments).returncode == 0

    return run


def write_all(sandbox, *names):
    for name in names:
        sandbox.write(name, "")


def test_an_ignored_file_is_in_no_archive_log_or_bundle(every_python, git):
    sandbox = every_python
    checkpoints = Checkpoints(sandbox)
    git("init", "-q")
    sandbox.write(".gitignore", "local_settings.py\n")
    sandbox.write("app/local_settings.py", f"DATABASE = ('admin', '{PASSWORD}')\n")
    sandbox.write("app/settings.py", "DEBUG = True\n")

    sandbox.run("")

    checkpoint = checkpoints.only()
    assert set(checkpoint.code) == {"agent.py", "app/settings.py"}
    assert checkpoint.skipped["app/local_settings.py"] == "ignored by git"
    assert PASSWORD.encode() not in checkpoint.everything()
    bundle = sandbox.cli("bundle", "last").stdout
    assert "DEBUG = True" in bundle
    assert PASSWORD not in bundle


@pytest.mark.posix
def test_each_of_gits_rules_counts(sandbox, checkpoints, git, home):
    git("init", "-q")
    git("init", "-q", "app/nested")
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/ignore").write_text("by_user.py\n")
    sandbox.write(".git/info/exclude", "by_clone.py\n")
    sandbox.write(".gitignore", "from_above.py\ntracked.py\nbuild/\nagent.py\n")
    sandbox.write("app/nested/.git/info/exclude", "by_nested.py\n")
    kept = ["pyproject.toml", "tracked.py", "nested/new.py"]
    left = ["by_user.py", "by_clone.py", "from_above.py", "build/x.py", "nested/by_nested.py"]
    write_all(sandbox, *(f"app/{name}" for name in kept + left))
    git("add", "-f", "app/tracked.py")
    (sandbox.work / "app/link.py").symlink_to("by_clone.py")
    (sandbox.work / "app/empty").mkdir()

    sandbox.run("", name="app/agent.py")

    checkpoint = checkpoints.only()
    assert set(checkpoint.code) == {"agent.py", *kept}
    assert checkpoint.skipped["build/"] == "ignored by git"
    assert "empty/" not in checkpoint.skipped


@pytest.mark.parametrize("case", ["no repository", "no git", "all ignored"])
@pytest.mark.warns("cannot record the files .* git is not installed")
def test_the_gitignore_files_count_where_git_cannot_say(sandbox, checkpoints, git, case):
    env = {}
    if case != "no repository":
        git("init", "-q")
    if case == "no git":
        env["PATH"] = sandbox.root
    if case == "all ignored":
        sandbox.write(".gitignore", "*\n")
    sandbox.write("app/.gitignore", "\ufefflocal.py\r\n")
    write_all(sandbox, "app/pyproject.toml", "app/local.py", "app/src/local.py", "app/src/a.py")

    sandbox.run("", name="app/agent.py", env=env)

    assert set(checkpoints.only().code) == {"agent.py", "pyproject.toml", "src/a.py"}


@pytest.mark.parametrize(
    ("include", "added"),
    [
        (["local.py"], {"conf/local.py"}),
        (["conf/local.py", "conf/secrets.yaml"], {"conf/local.py", "conf/secrets.yaml"}),
        (["*.yaml", "*.py"], {"conf/app.yaml"}),
        (["conf/"], {"conf/app.yaml"}),
        (["data/*.csv", "*.yaml"], {"data/a.csv", "conf/app.yaml"}),
        (["data"], {"data/a.csv", "data/b.yaml", "data/c.py"}),
    ],
)
def test_include_brings_in_what_it_names(sandbox, checkpoints, git, include, added):
    git("init", "-q")
    sandbox.write(".gitignore", "local.py\nsecrets.yaml\ndata/\n")
    write_all(sandbox, "conf/local.py", "conf/secrets.yaml", "conf/app.yaml")
    write_all(sandbox, "data/a.csv", "data/b.yaml", "data/c.py")

    sandbox.run("", *(f"--include={pattern}" for pattern in include), set_up=WITH_FLAGS)

    assert set(checkpoints.only().code) == {"agent.py", *added}


def test_an_artifact_is_kept_though_git_ignores_it(sandbox, checkpoints, git):
    git("init", "-q")
    sandbox.write(".gitignore", "out/\n")
    sandbox.write("out/trades.csv", "ACME,3")

    sandbox.run("run.artifact('out')")

    assert (checkpoints.only().path / "artifacts/out/trades.csv").read_text() == "ACME,3"
