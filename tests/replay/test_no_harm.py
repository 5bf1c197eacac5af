"""What a replay could do beyond its copy: push, expand a mask, leave things behind, write twice."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from sfa_logging._replay.wildcards import widened_path_in
from sfa_logging._scratch.remotes import with_real_remotes
from tests.support.llm_server import Reply
from tests.support.projects import git, snapshot
from tests.support.sandbox import wait_until
from tests.support.scratches import RECORD, bash, counts, record_commands, write_shell_agent

pytestmark = pytest.mark.posix
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
PASSWORD = 'connect(password="testpass123")'
SEES_LOCAL = "print(os.path.exists('local.toml'))"
DIE = '; [ -n "$SFA_REPLAY" ] || kill -9 $PPID'


@pytest.fixture
def origin(project, sandbox):
    """The project's remote, which answers a push as a forge does."""
    path = sandbox.root / "origin.git"
    git(sandbox.root, "init", "--quiet", "--bare", path)
    project.git("remote", "add", "origin", path)
    project.git("push", "--quiet", "--set-upstream", "origin", "main")
    hook = path / "hooks/post-receive"
    hook.write_text("#!/bin/sh\necho; echo 'Create a pull request'\n")
    hook.chmod(0o755)
    return path


def test_a_run_that_pushed_is_replayed_and_its_remote_untouched(
    project, sandbox, server, origin, may_mount
):
    look = "git remote -v; git status -sb; git branch --all"
    work = "git checkout -qb fix && git commit -q --allow-empty -m Fix"
    record_commands(sandbox, server, look, work, look, "git push -u origin fix", look)
    before = snapshot(origin, with_git=True)

    result = sandbox.cli("replay", "last")

    assert (result.returncode, counts(sandbox)) == (0, (6, 0, 0)), result.stderr
    assert f"git push went to a stand-in, and nothing reached {origin}\n" in result.stderr
    assert snapshot(origin, with_git=True) == before


@pytest.mark.parametrize("setting", ["remote.origin.pushurl", "url.{origin}.pushInsteadOf"])
def test_no_way_of_naming_a_remote_reaches_it(project, sandbox, server, origin, setting):
    project.git("config", setting.format(origin=origin), origin)
    record_commands(sandbox, server)
    before = snapshot(origin, with_git=True)
    link = sandbox.root / "other.git"
    link.symlink_to(origin)
    push = "git push --no-verify --force"
    ways = f"{push} origin :main main:a; {push} {link} main:b"
    ways += f"; git remote add x {link}; {push} x main:c"
    server.script(bash(ways), "Done.")

    assert sandbox.cli("replay", "last", "--live-from", 1).stdout == "Done.\n"

    assert snapshot(origin, with_git=True) == before


def test_an_allowed_host_keeps_its_url_and_others_get_a_stand_in(project, sandbox, server):
    project.git("remote", "add", "origin", "git@localhost:me/shop.git")
    record_commands(sandbox, server)
    urls = []
    for flags in ([], ["--allow-host", "localhost"]):
        server.script(bash("git remote get-url --push origin"), "Done.")
        sandbox.cli("replay", "last", "--live-from", 1, *flags)
        urls.append(server.requests[-1].body["messages"][-1]["content"])

    diverted, allowed = urls
    assert (diverted.startswith("/"), allowed) == (True, "git@localhost:me/shop.git\n")
    assert with_real_remotes(f"{diverted}To {diverted}") == f"{allowed}To localhost:me/shop.git\n"


def test_a_new_clone_pushes_only_to_this_machine_or_an_allowed_host(project, sandbox, server):
    record_commands(sandbox, server)
    urls = "https://a.example/x git@a.example:x git@b.example:x http://localhost:1/x /srv/x"
    ask = "git remote add r $url; git remote get-url --push r; git remote remove r"
    script = (
        f"git init -q {sandbox.root}/new; cd {sandbox.root}/new; for url in {urls}; do {ask}; done"
    )
    server.script(bash(script), "Done.")

    sandbox.cli("replay", "last", "--live-from", 1, "--allow-host", "b.example")

    lines = server.requests[-1].body["messages"][-1]["content"].splitlines()
    assert ["holds-back-git-push" in line for line in lines[:2]] == [True, True]
    assert lines[2:] == urls.split()[2:]


@pytest.mark.parametrize(
    ("text", "is_widened"),
    [
        ("rm -r {outside}/***", True),
        ('{{"command": "ls\\nrm \\"{outside}\\"/key-***"}}', True),
        ("cd {outside} && rm -f ***", True),
        ("rm ../outside/key-***", True),
        ("rm '{outside}/***'", False),
        ("rm {outside}/other-***", False),
        ("rm *** own-***", False),
        ("cd {outside}; echo ***; export TOKEN=***", False),
        ("/*** A comment ***/ and ***key*** in\n*** Begin Patch", False),
    ],
)
def test_a_mask_counts_as_a_wildcard_only_if_it_would_reach_files_outside(
    tmp_path, monkeypatch, text, is_widened
):
    for name in ("outside/key-1", "copy/own-1"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "copy")

    found = widened_path_in(text.format(outside=tmp_path / "outside"), os.getcwd())

    assert (found is not None) == is_widened


def test_a_masked_path_does_not_delete_its_neighbours(project, sandbox, server):
    sandbox.env["SESSION_TOKEN"] = "correct-horse-battery"
    other = sandbox.write("../sessions/other", "precious")
    record_commands(sandbox, server, f"rm -f {sandbox.root}/sessions/correct-horse-battery")

    result = sandbox.cli("replay", "last")

    assert (other.exists(), result.returncode) == (True, 1)
    assert "sessions/***, which a shell would expand" in result.stderr


def test_filling_in_a_mask_keeps_todays_edits_to_that_file(project, sandbox, server):
    record_commands(sandbox, server, f"echo '{PASSWORD}' >> app.py")
    project.write("app.py", "# rewritten today\n")

    sandbox.execute(sandbox.python, "../agent.py", env={"SFA_REPLAY": "last"})

    assert project.read("app.py") == f"# rewritten today\n{PASSWORD}\n"


def test_a_fork_from_a_pack_fills_in_a_mask_or_names_the_file(project, sandbox, server):
    record_commands(sandbox, server, f"echo '{PASSWORD}' | tee a.py > b.py")
    project.cli("pack", "last", "-o", "../run.pack.jsonl")
    (project.path / "b.py").unlink()
    server.script(bash("cat a.py"), "Done.")

    launcher = "python", "--replay", "../run.pack.jsonl", "--live-from", 2
    result = sandbox.cli(*launcher, "../agent.py")

    assert server.requests[-1].body["messages"][-1]["content"] == PASSWORD + "\n"
    assert "sfa-log: b.py may have *** in place of a secret" in result.stderr


def test_the_copys_path_never_comes_home_in_a_file(project, sandbox, server):
    sandbox.env["SFA_REPLAY_NAMESPACE"] = 0
    record_commands(sandbox, server, "pwd > old")
    server.script(bash("mkdir build; pwd > build/new; ln -s $PWD/old link; cat old"), "Done.")

    result = sandbox.cli("replay", "last", "--live-from", 2)

    assert "sfa-scratch-" in server.requests[-1].body["messages"][-1]["content"]
    assert "cannot bring home" not in result.stderr
    assert project.cli("restore", "last").status == 0
    assert [project.read("old"), project.read("build/new")] == [f"{project.path}\n"] * 2
    assert os.readlink(project.path / "link") == f"{project.path}/old"


@pytest.mark.parametrize("stop", ["in a call", "in a tool", "before the tool's work"])
def test_a_resume_outside_git_appends_once(sandbox, server, stop, may_mount):
    agent = write_shell_agent(sandbox)
    last_command = {
        "in a call": "echo 2 >> list",
        "in a tool": "sleep 0.05; echo 2 >> list" + DIE,
        "before the tool's work": f"true{DIE}; [ -z $SFA_REPLAY ] || echo 2 >> list",
    }[stop]
    server.script(bash("echo 1 >> list; sleep 0.02"), bash(last_command))
    if stop == "in a call":
        server.script(Reply(after=0))
    process = sandbox.start(sandbox.python, agent, env=RECORD)
    if stop == "in a call":
        wait_until(lambda: len(server.requests) == 3)
        process.kill()
    process.wait()
    server.script(bash("echo 3 >> list"), "Done.")

    resumed = sandbox.cli("replay", "last", "--live")

    assert counts(sandbox) == (2, 2, 0), resumed.stderr
    assert sandbox.cli("restore", "last").returncode == 0
    assert (sandbox.work / "list").read_text() == "1\n2\n3\n"


@pytest.mark.parametrize("is_in_git", [True, False])
def test_what_was_stored_only_to_come_home_is_not_packed(request, sandbox, server, is_in_git):
    if is_in_git:
        request.getfixturevalue("project")
    sandbox.write("build/diary", "dear diary\n")
    record_commands(sandbox, server)
    server.script(bash("echo more >> build/diary"), "Done.")
    sandbox.cli("replay", "last", "--live-from", 1)

    packed = sandbox.cli("pack", "last", "-o", "-")

    assert (packed.returncode, "dear diary" in packed.stdout) == (0, False)
    assert sandbox.cli("restore", "last").returncode == 0
    assert (sandbox.work / "build/diary").read_text() == "dear diary\nmore\n"


def test_last_is_not_an_offline_replay_for_restore_and_pack(project, sandbox, server):
    run_id = record_commands(sandbox, server, "echo $$", "echo done > result")
    assert sandbox.cli("replay", "last", "--match", "exact").returncode == 1

    assert project.json("restore", "last")["runId"] == run_id
    assert project.json("pack", "last", "-o", "../run.pack.jsonl")["runId"] == run_id
    assert project.read("result") == "done\n"


def test_last_is_not_an_offline_replay_for_cost_files_label_and_bisect(project, sandbox, server):
    run_id = record_commands(sandbox, server, "echo done > result")
    assert sandbox.cli("replay", "last").returncode == 0
    replay_id = sandbox.lines()[-1]["meta"]["runId"]

    assert project.json("cost", "last")["runId"] == run_id
    assert project.json("files", "last")["runId"] == run_id
    assert project.json("label", "last", "good")["runId"] == run_id
    bisected = sandbox.cli("bisect", "last", "--", "test", "!", "-e", "result")
    assert (bisected.returncode, f"{run_id} changed files" in bisected.stderr) == (0, True)
    assert project.json("cost", replay_id)["runId"] == replay_id != run_id


def test_the_users_own_edits_during_a_replay_do_not_fail_it(project, sandbox, server):
    sandbox.env["SFA_REPLAY_NAMESPACE"] = 0
    edits = f"cd {project.path}; echo x >> docs/notes.md; mkdir .idea; touch .idea/a new.py"
    editor = sandbox.write("../editor.sh", "")
    record_commands(sandbox, server, "echo x >> app.py", f"sh {editor}")
    editor.write_text(edits)

    result = sandbox.cli("replay", "last")

    assert (result.returncode, "real folder" in result.stderr) == (0, False), result.stderr
    assert (project.path / "new.py").exists()


def test_a_resumed_runs_commits_follow_the_stopped_runs(
    project, sandbox, server, origin, may_mount
):
    def commit(name):
        # The date gives a commit another id in the replay, however quickly that follows.
        date = "$([ -z $SFA_REPLAY ] || echo --date=2001-01-01T00:00)"
        return bash(f"echo x > {name}; git add {name}; git commit -q {date} -m {name}; git push")

    server.script(commit("one"), bash("true" + DIE))
    sandbox.execute(sandbox.python, write_shell_agent(sandbox), env=RECORD)
    stopped_at = project.git("rev-parse", "HEAD")
    server.script(commit("two"), "Done.")
    assert sandbox.cli("replay", "last", "--live").returncode == 0

    subprocess.run(project.json("restore", "last")["fetch"], shell=True, check=True)

    assert project.git("log", "--format=%s", "FETCH_HEAD") == "two\none\nStart"
    assert project.git("rev-parse", "FETCH_HEAD~") == stopped_at
    again = sandbox.cli("replay", "last")
    assert (again.returncode, counts(sandbox)) == (0, (4, 0, 0)), again.stderr

    # Moving the branch is advised only where it would drop no commit.
    assert project.cli("restore", "last").out.endswith("  git reset FETCH_HEAD\n")
    project.git("checkout", "--quiet", "-b", "other")
    assert "git reset" not in project.cli("restore", "last").out
    project.git("checkout", "--quiet", "-")
    project.git("commit", "--quiet", "--allow-empty", "-m", "Mine")
    assert "git reset" not in project.cli("restore", "last").out


def test_later_by_products_are_not_in_the_copy_and_missing_files_are_named(
    project, sandbox, server
):
    project.write(".git/info/exclude", ".DS_Store\n.env\n__pycache__/\nlocal.toml\n")
    project.write("__pycache__/app.pyc", "")
    project.write(".env", "A=1")
    record_commands(sandbox, server, "ls -A | grep -v -e .env -e local.toml", before=SEES_LOCAL)
    for name in (".DS_Store", "build/app", "server.log", "local.toml"):
        project.write(name, "")
    (project.path / ".env").unlink()
    shutil.rmtree(project.path / "__pycache__")

    result = sandbox.cli("replay", "last")

    assert (result.stdout, counts(sandbox)) == ("True\nDone.\n", (2, 0, 0)), result.stderr
    assert "also had .env, neither stored nor here today" in result.stderr


def test_a_script_or_setting_that_names_the_folder_leads_into_the_copy(project, sandbox, server):
    sandbox.env["SFA_REPLAY_NAMESPACE"] = 0
    project.write("deploy.sh", f". build/paths.cmake; echo x | tee -a $OUT {project.path}/made\n")
    project.write("build/paths.cmake", f"OUT={project.path}/build/out\n")
    project.commit()
    commands = "git status --short; sh deploy.sh", "echo '# more' >> deploy.sh; git diff"
    record_commands(sandbox, server, *commands)
    before = snapshot(project.path, with_git=True)
    server.script(bash("echo '# new' >> build/paths.cmake"), "Done.")

    result = sandbox.cli("replay", "last", "--live-from", 3)

    assert (result.returncode, counts(sandbox)) == (0, (2, 2, 0)), result.stderr
    assert snapshot(project.path, with_git=True) == before
    assert project.cli("restore", "last").status == 0
    assert project.read("build/paths.cmake") == f"OUT={project.path}/build/out\n# new\n"


def test_an_author_that_depends_on_the_folders_path_is_kept(project, sandbox, server, home):
    sandbox.env["SFA_REPLAY_NAMESPACE"] = 0
    (home / ".gitconfig").write_text(f'[includeIf "gitdir:{project.path}/"]\npath = work.inc\n')
    (home / "work.inc").write_text("[user]\nemail = me@work.example\n")
    record_commands(sandbox, server, "git config user.email")
    assert server.requests[-1].body["messages"][-1]["content"] == "me@work.example\n"

    assert sandbox.cli("replay", "last").returncode == 0


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return re.search(r"\) [^Z]", file.read()) is not None
    except OSError:
        return False


@on_linux
@pytest.mark.parametrize("is_killed", [False, True])
def test_neither_the_copy_nor_a_server_in_it_stays(project, sandbox, server, is_killed, may_mount):
    temp = sandbox.root / "temp"
    temp.mkdir()
    record_commands(sandbox, server)
    start_server = bash("sleep 600 > /dev/null 2>&1 & echo $!")
    server.script(start_server, Reply(after=0) if is_killed else "Done.")
    launcher = sandbox.python, "-m", "sfa_logging", "replay", "last", "--live-from", 1
    process = sandbox.start(*launcher, env={"TMPDIR": temp})
    wait_until(lambda: len(server.requests) == 3)
    pid = int(server.requests[-1].body["messages"][-1]["content"])

    if is_killed:
        process.send_signal(signal.SIGKILL)
        wait_until(lambda: not os.listdir(temp))
    else:
        assert "left running in the copy: sleep\n" in process.communicate(timeout=120)[1]

    assert (os.listdir(temp), is_running(pid)) == ([], False)


def test_only_an_offline_replay_gives_an_sdk_the_key_that_it_insists_on(project, sandbox, server):
    agent = project.path / "asker.py"
    agent.write_text(
        "import openai\n"
        "messages = [{'role': 'user', 'content': 'Hi'}]\n"
        "openai.OpenAI().chat.completions.create(model='m', messages=messages)\n"
    )
    address = {"OPENAI_BASE_URL": f"{server.url}/v1"}
    sandbox.cli("python", agent, env={**RECORD, **address, "OPENAI_API_KEY": "the-authors-key"})
    pack = sandbox.root / "run.pack.jsonl"
    sandbox.cli("pack", "last", "-o", pack)
    no_key = {**address, "OPENAI_API_KEY": None}

    offline = sandbox.cli("python", "--replay", pack, agent, env=no_key)
    live = sandbox.cli("python", "--replay", pack, "--live", agent, env=no_key)

    assert (offline.returncode, len(server.requests)) == (0, 1), offline.stderr
    assert "1 answered of 1 recorded" in offline.stderr
    assert (live.returncode, "OPENAI_API_KEY" in live.stderr) == (1, True)
