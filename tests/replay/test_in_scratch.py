"""A replay changes nothing of the user's: the launchers' folder, its flags and its faults."""

import json
import os
import re
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sfa_logging._replay.command import RecordedCommand
from sfa_logging._replay.config import ReplayConfig
from sfa_logging._replay.launcher import PreparedReplay, ReplayJob
from sfa_logging._replay.locations import RecordedLocation
from sfa_logging._replay.source import ReplaySource
from sfa_logging._trials.runner import BackgroundRunner
from tests.support.llm_server import Reply
from tests.support.programs import require
from tests.support.projects import GIT_IDENTITY, git, snapshot
from tests.support.replays import TALK
from tests.support.sandbox import ROOT, wait_until
from tests.support.scratches import (
    RECORD,
    bash,
    counts,
    record_commands,
    write_shell_agent,
)

pytestmark = pytest.mark.posix
PASSWORD = 'connect(password="testpass123")'


def replay(sandbox, *arguments, folder=None, **options):
    """Run a launcher, and check that the working folder is as it was."""
    before = snapshot(folder or sandbox.work, with_git=True)
    result = sandbox.cli(*arguments, **options)
    assert snapshot(folder or sandbox.work, with_git=True) == before
    return result


def test_todays_work_survives_a_replay_in_a_folder_without_git(sandbox, server, may_mount):
    record_commands(sandbox, server, "echo old > notes.txt", "rm -rf ideas")
    sandbox.write("notes.txt", "edited today")
    sandbox.write("ideas/new.txt", "made today")

    result = replay(sandbox, "replay", "last")

    assert (result.returncode, counts(sandbox)) == (0, (3, 0, 0))
    assert "recorded no files" in replay(sandbox, "replay", "last", "--from", "recorded").stderr


def test_from_today_has_todays_data_without_the_runs_changes(project, sandbox, server, may_mount):
    project.write("prompt.txt", "old")
    show = "print(open('prompt.txt').read(), open('app.py').read().split('\\n')[::19])"
    commands = "sed -i.old 1s/line/edited/ app.py", "echo x >> made && cat made"
    record_commands(sandbox, server, *commands, before=show)
    project.write("prompt.txt", "new")
    project.write("app.py", project.read("app.py").replace("line 20", "mine"))

    assert replay(sandbox, "replay", "last").stdout == "old ['line 1', 'line 20']\nDone.\n"
    result = replay(sandbox, "replay", "last", "--from", "today")
    assert result.stdout == "new ['line 1', 'mine']\nDone.\n"
    assert "as it is today, with the run's own changes undone" in result.stderr


def test_a_missing_base_commit_or_a_damaged_store_leaves_from_today(project, sandbox, server):
    project.write("dirty.txt", "uncommitted")
    record_commands(sandbox, server, "echo x >> made && cat made")
    project.write("dirty.txt", "later")
    for stored in Path(project.store.objects_folder).iterdir():
        stored.write_bytes(b"damaged")
    damaged = replay(sandbox, "replay", "last")
    assert re.search("store is damaged.*--from today still works", damaged.stderr)

    project.git("commit", "--quiet", "--amend", "--message", "Reworded")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "--quiet", "--prune=now")
    gone = replay(sandbox, "replay", "last")
    assert re.search("began at the commit.*--from today still works", gone.stderr)
    assert (damaged.returncode, gone.returncode, len(sandbox.lines())) == (1, 1, 1)

    assert replay(sandbox, "replay", "last", "--from", "today").stdout == "Done.\n"


def test_in_place_undoes_the_runs_changes_and_nothing_else(project, sandbox, server):
    record_commands(sandbox, server, "echo x >> made && cat made", f"echo '{PASSWORD}' > db.py")
    project.write("mine.txt", "today")

    result = sandbox.cli("replay", "last", "--in-place")
    assert (result.stdout, counts(sandbox)) == ("Done.\n", (3, 0, 0))
    assert [project.read(name) for name in ("made", "db.py", "mine.txt")] == [
        "x\n",
        PASSWORD + "\n",
        "today",
    ]

    project.write("made", "edited today")
    refused = replay(sandbox, "replay", "last", "--in-place")
    assert (refused.returncode, refused.stdout, "made" in refused.stderr) == (1, "", True)
    assert "--in-place needs a run" in sandbox.cli("python", "--in-place", "x.py").stderr


def test_the_home_folder_is_used_only_by_a_run_without_tools_or_on_request(sandbox, server, home):
    record_commands(sandbox, server, cwd=home)
    result = sandbox.cli("replay", "last")
    assert (result.stdout, "since the run called no tool" in result.stderr) == ("Done.\n", True)

    record_commands(sandbox, server, "echo x >> made", cwd=home)
    refused = replay(sandbox, "replay", "last", folder=home)
    assert (refused.returncode, refused.stdout, "--in-place" in refused.stderr) == (1, "", True)
    assert sandbox.cli("replay", "last", "--in-place").stdout == "Done.\n"


def test_logs_and_layouts_inside_the_folder_go_to_their_real_places(
    project, sandbox, server, may_mount
):
    sandbox.log = project.path / "logs/executions.jsonl"
    sandbox.env |= {"SFA_LOG_FILE": "logs/executions.jsonl", "SFA_LOGGING_SESSIONDIR": "sessions"}
    in_code = "sfa_logging.configure(result_dir='results', checkpoint_dir='checkpoints')"
    wipe = 'if [ -n "$SFA_REPLAY" ]; then git clean -qfdx; fi'
    first = record_commands(sandbox, server, wipe, before=in_code)

    result = sandbox.cli("replay", "last")

    assert (result.returncode, counts(sandbox), "real folder" in result.stderr) == (
        0,
        (2, 0, 0),
        False,
    )
    second = sandbox.lines()[-1]["meta"]["runId"]
    for folder in ("results/executions", "checkpoints"):
        assert sorted(os.listdir(project.path / folder)) == [first, second]
    assert len(list(project.path.glob("sessions/*/"))) == 2
    assert project.changes(second) == []  # The copies of our own files are not the run's.
    sandbox.cli("prune", "--older-than", "0s")
    assert list(project.path.glob("results/executions/*")) == []
    assert list(project.path.glob("checkpoints/*")) == []


def test_a_program_that_still_reaches_the_real_folder_fails_the_replay(project, sandbox, server):
    sandbox.env["SFA_REPLAY_NAMESPACE"] = 0
    sandbox.write("../deploy.sh", f"echo x >> {project.path}/deployed")
    record_commands(sandbox, server, "sh ../deploy.sh")
    result = sandbox.cli("replay", "last")
    assert (result.returncode, "deployed changed in the real folder" in result.stderr) == (1, True)

    careless = f"try: open({str(project.path / 'app.py')!r}, 'a').write('x')\nexcept OSError: pass"
    record_commands(sandbox, server, before=careless)
    result = replay(sandbox, "replay", "last")
    assert (result.returncode, f"refused: {project.path}/app.py" in result.stderr) == (1, True)


def test_output_that_is_sent_to_a_file_in_the_folder_is_not_the_programs_doing(sandbox, server):
    record_commands(sandbox, server)
    command = f"{sandbox.python} -m sfa_logging replay last > out.txt 2>&1"
    assert sandbox.execute("sh", "-c", command, env={"SFA_REPLAY_NAMESPACE": 0}).returncode == 0


def test_a_folder_that_the_shell_reached_through_a_link(project, sandbox, server, may_mount):
    link = sandbox.root / "shortcut"
    link.symlink_to(project.path)
    commands = "pwd; pwd -P", f"echo x >> {link}/made; cat made"
    record_commands(sandbox, server, *commands, cwd=link, env={"PWD": link})

    result = replay(sandbox, "replay", "last", cwd=sandbox.root)

    assert (result.returncode, counts(sandbox)) == (0, (3, 0, 0)), result.stderr


def test_a_folder_that_was_moved_and_left_a_link_behind(project, sandbox, server, may_mount):
    record_commands(sandbox, server, "echo x >> made")
    moved = project.path.rename(sandbox.root / "moved")
    project.path.symlink_to(moved)
    (moved / "made").write_text("today")

    result = replay(sandbox, "replay", "last")

    assert (result.returncode, counts(sandbox)) == (0, (2, 0, 0)), result.stderr
    assert (moved / "made").read_text() == "today"


@pytest.fixture
def original(sandbox, server):
    """A recorded run in a folder with a space in its path. The working folder is a clone of it."""
    folder = sandbox.root / "My Work"
    git(sandbox.root, "init", "--quiet", folder)
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "Start")
    git(folder, "clone", "--quiet", ".", sandbox.work)
    escaped = str(folder).replace(" ", "\\ ")
    record_commands(sandbox, server, f"echo x >> {escaped}/made", "pwd", cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["variable", "order", "changed into"])
def test_from_a_clone_the_original_is_never_edited(sandbox, original, way):
    env = {"SFA_REPLAY": "last"}
    agent = sandbox.root / "agent.py"
    cwd = sandbox.work
    if way == "order":
        env["SFA_REPLAY_MATCH"] = "order"
    elif way == "changed into":
        write_shell_agent(sandbox, f"os.chdir({str(sandbox.work)!r})")
        cwd = original

    result = sandbox.execute(sandbox.python, agent, env=env, cwd=cwd)

    assert (result.stdout, counts(sandbox)) == ("Done.\n", (3, 0, 0)), result.stderr
    assert [(folder / "made").read_text() for folder in (original, sandbox.work)] == ["x\n"] * 2


def test_in_a_copy_of_the_folder_its_links_and_paths_do_not_reach_the_original(
    project, sandbox, server, may_mount
):
    (project.path / "link").symlink_to(project.path / "app.py")
    careless = f"try: open({str(project.path / 'made')!r}, 'a').write('x')\nexcept OSError: pass"
    record_commands(sandbox, server, "echo x >> link; tail -2 app.py", before=careless)
    copy = shutil.copytree(project.path, sandbox.root / "copy", symlinks=True)

    result = replay(sandbox, "python", "--replay", "last", "../agent.py", cwd=copy)

    assert (result.returncode, counts(sandbox)) == (1, (2, 0, 0))
    assert f"was refused: {project.path}/made" in result.stderr


def test_an_answer_that_cannot_be_led_elsewhere_is_refused(sandbox, server, original, home):
    record_commands(sandbox, server, f'echo x >> {sandbox.root}/My" "Work/made', cwd=original)
    command = sandbox.python, sandbox.root / "agent.py"

    for cwd in (sandbox.work, home):
        result = sandbox.execute(*command, env={"SFA_REPLAY": "last"}, cwd=cwd)
        assert f"leads into the recorded folder {original}" in result.stderr
    assert (original / "made").read_text() == "x\nx\n"


def test_a_masked_answer_whose_files_were_never_seen_is_asked_for_again(project, sandbox, server):
    write = f"echo '{PASSWORD}' > db.py"
    die = '; [ -n "$SFA_REPLAY" ] || kill -9 $PPID'
    server.script(bash("echo $$ > pid"), bash(write + die), bash(write), "Done.")
    sandbox.execute(sandbox.python, write_shell_agent(sandbox), env=RECORD)
    recorded_pid = project.read("pid")
    (project.path / "db.py").unlink()

    result = replay(sandbox, "replay", "last", "--live")
    assert (counts(sandbox), "its answer has a masked value" in result.stderr) == ((1, 2, 0), True)
    assert project.cli("restore", "last").status == 0
    assert (project.read("db.py"), project.read("pid")) == (PASSWORD + "\n", recorded_pid)


@pytest.mark.parametrize("name", ["TERM", "INT", "USR1"])
def test_a_resume_keeps_the_rest_of_a_tools_work_that_was_cut_short(project, sandbox, server, name):
    crashes = "import signal\nsignal.signal(signal.SIGUSR1, lambda *_: 1 / 0)\n"
    stop = f'[ -n "$SFA_REPLAY" ] || {{ kill -{name} $PPID; exit; }}'
    server.script(bash("echo 1 | tee a b"), bash(f"echo 2 > a; {stop}; echo 2 > b"))
    sandbox.execute(sandbox.python, write_shell_agent(sandbox, crashes), env=RECORD)
    assert (project.read("a"), project.read("b")) == ("2\n", "1\n")

    server.script("Done.")
    replay(sandbox, "replay", "last", "--live")

    assert counts(sandbox) == (2, 1, 0)
    assert project.cli("restore", "last").status == 0
    assert (project.read("a"), project.read("b")) == ("2\n", "2\n")


def test_the_tools_that_a_killed_run_died_in_do_their_work_once(project, sandbox, server):
    die = '; [ -n "$SFA_REPLAY" ] || kill -9 $PPID'
    server.script(bash("echo 1 >> list"), bash("echo 2 >> list" + die), bash("cat list"), "Done.")
    sandbox.execute(sandbox.python, write_shell_agent(sandbox), env=RECORD)

    replay(sandbox, "replay", "last", "--live")

    assert server.requests[-1].body["messages"][-1]["content"] == "1\n2\n"
    assert project.cli("restore", "last").status == 0
    assert project.read("list") == "1\n2\n"


def test_a_resume_appends_once_to_an_ignored_file_and_keeps_an_open_one(
    project, sandbox, server, may_mount
):
    project.write("build/events", "earlier\n")
    keeps_open = """
import atexit
diary = open("diary", "a", buffering=1)
print(os.getpid(), file=diary), atexit.register(print, "end", file=diary)
"""
    agent = write_shell_agent(sandbox, keeps_open)
    server.script(bash("echo 1 >> build/events"), bash("true"), Reply(after=0))
    killed = sandbox.start(sandbox.python, agent, env=RECORD)
    wait_until(lambda: len(server.requests) == 3)
    killed.kill()
    killed.wait()

    server.script(bash("echo 2 >> build/events"), "Done.")
    replay(sandbox, "replay", "last", "--live")

    assert project.cli("restore", "last").status == 0
    assert project.read("build/events") == "earlier\n1\n2\n"
    assert project.read("diary") == f"{killed.pid}\nend\n"


def test_a_file_with_a_known_secret_is_mended_from_todays_folder(project, sandbox, server):
    sandbox.env["DEPLOY_TOKEN"] = "correct-horse-battery"
    record_commands(sandbox, server, "echo correct-horse-battery > token.txt")
    server.script(bash("cat token.txt"), "Forked.")

    replay(sandbox, "replay", "last", "--live-from", 2)

    assert server.requests[-1].body["messages"][-1]["content"] == "correct-horse-battery\n"


def test_what_the_store_cannot_take_is_kept_until_the_run_is_pruned(
    project, sandbox, server, may_mount
):
    record_commands(sandbox, server)
    cache = "; mkdir .pytest_cache; echo '*' > .pytest_cache/.gitignore"
    server.script(bash("echo A=1 > .env; echo code > new.py; echo out > run.log" + cache), "Done.")

    result = replay(sandbox, "replay", "last", "--live-from", 1)

    kept = Path(re.search(r"is kept in (.*): \.env\n", result.stderr)[1])
    assert snapshot(kept).keys() == {".env"}
    assert project.cli(*result.stderr.split()[-2:]).status == 0
    assert (project.read("new.py"), project.read("run.log")) == ("code\n", "out\n")
    project.cli("prune", "--older-than", "0s")
    assert not kept.exists()


def test_live_from_goes_by_the_records_numbers(sandbox, server):
    code = "ask('a')\nwith run.llm('manual', 'Hi'): pass\nask('b'), ask('c')"
    sandbox.run(TALK + code, env=RECORD)
    first = sandbox.line()["meta"]["runId"]
    for number, expected in {3: (1, 2, 0), 4: (2, 1, 0)}.items():
        sandbox.cli("replay", first, "--live-from", number)
        assert counts(sandbox) == expected


def test_an_uncommitted_fix_is_hidden_from_the_agents_git(project, sandbox, server, may_mount):
    agent = project.write("agent.py", write_shell_agent(sandbox).read_text())
    commit = "git add --all && git commit -qm All && git show --stat --format=%s"
    server.script(bash("git status --short"), bash(commit), "Done.")
    sandbox.execute(sandbox.python, "agent.py", env=RECORD)
    agent.write_text(agent.read_text() + "print('fixed')\n")

    assert replay(sandbox, "replay", "last").stdout == "Done.\nfixed\n"


def test_the_size_of_a_fixed_file_may_differ_but_not_that_of_another(project, sandbox, server):
    agent = project.write("agent.py", write_shell_agent(sandbox).read_text())
    outside = sandbox.write("../notes.txt", "short")
    server.script(bash("ls -la"), bash("ls -l agent.py ../notes.txt"), "Done.")
    sandbox.execute(sandbox.python, "agent.py", env=RECORD)
    agent.write_text(agent.read_text() + "print('fixed')\n" + "#" * 9000)

    assert replay(sandbox, "replay", "last").stdout == "Done.\nfixed\n"
    outside.write_text("much longer")
    assert (replay(sandbox, "replay", "last").returncode, counts(sandbox)) == (1, (2, 0, 1))


@pytest.mark.parametrize("config", ["", "[user]\nname = Bo\nemail = bo@b.example\n"])
def test_a_pack_that_commits_replays_for_another_author_or_none(
    project, sandbox, server, home, config
):
    record_commands(sandbox, server, "git commit --allow-empty -m Fix && git log")
    assert "Author:" in server.requests[-1].body["messages"][-1]["content"]
    project.cli("pack", "last", "-o", "../run.pack.jsonl")
    (home / ".gitconfig").write_text(config)

    launcher = "python", "--replay", "../run.pack.jsonl", "../agent.py"
    result = replay(sandbox, *launcher, env=dict.fromkeys(GIT_IDENTITY))

    assert (result.returncode, "let through: commit's author" in result.stderr) == (0, True)
    refused = sandbox.cli("replay", "../run.pack.jsonl")
    assert re.search(r"recorded command was: \S*python\S* \S*agent.py\n", refused.stderr)


def test_a_module_that_was_not_found_to_be_the_programs_own_is_named(project, sandbox, server):
    project.write("extra.py", "print('old')")
    load = "import sys; sys.path.append(os.getcwd()); exec('import ext' + 'ra')"
    record_commands(sandbox, server, before=load)
    project.write("extra.py", "print('newer')")

    result = replay(sandbox, "replay", "last")

    assert result.stdout == "old\nDone.\n"
    assert "needs --from today to run as it is now: extra.py" in result.stderr


def test_a_node_agent_behind_the_proxy_runs_todays_code_in_the_copy(
    project, sandbox, server, may_mount
):
    code = """
        import fs from "fs"; import {word} from "./word.mjs";
        const messages = [{role: "user", content: process.cwd()}];
        const request = {method: "POST", body: JSON.stringify({model: "local", messages})};
        const answer = await fetch(process.env.OPENAI_BASE_URL + "/chat/completions", request);
        const path = (await answer.json()).choices[0].message.content;
        fs.appendFileSync(path, word); console.log(fs.readFileSync("made", "utf8"));
    """
    project.write("agent.mjs", code)
    project.write("word.mjs", "export const word = 'old'")
    server.script(str(project.path / "made"))
    sandbox.cli("run", "--proxy", "--", require("node"), "agent.mjs")
    project.write("word.mjs", "export const word = 'new'")

    for launcher in (["replay", "last"], ["run", "--proxy", "--replay=last", "node", "agent.mjs"]):
        result = replay(sandbox, *launcher)
        assert (result.stdout, counts(sandbox)) == ("new\n", (1, 0, 0)), result.stderr


@pytest.mark.parametrize("path", ["../outside", "{root}/outside", ".git/config", "link/outside"])
def test_a_pack_cannot_write_outside_the_copys_plain_files(project, sandbox, server, path):
    (project.path / "link").symlink_to(sandbox.root)
    project.write("harmless", "planted")
    record_commands(sandbox, server)
    pack = sandbox.root / "run.pack.jsonl"
    project.cli("pack", "last", "-o", pack)
    hostile = json.dumps(path.format(root=sandbox.root))
    assert '"harmless"' in pack.read_text()
    pack.write_text(pack.read_text().replace('"harmless"', hostile))

    result = replay(sandbox, "python", "--replay", pack, "../agent.py")

    assert (result.returncode, result.stdout, "Traceback" in result.stderr) == (1, "", False)
    assert not (sandbox.root / "outside").exists()


def test_a_signal_reaches_the_program_and_the_copy_is_removed(project, sandbox, server, may_mount):
    temp = sandbox.root / "temp"
    temp.mkdir()
    record_commands(sandbox, server)
    server.script(Reply(after=0))
    launcher = sandbox.python, "-m", "sfa_logging", "replay", "last", "--live-from", 1
    process = sandbox.start(*launcher, env={"TMPDIR": temp})
    wait_until(lambda: len(server.requests) == 2)

    process.send_signal(signal.SIGTERM)

    assert "1 live" in process.communicate(timeout=120)[1]
    assert (process.returncode, sandbox.lines()[-1]["exitCode"]) == (-signal.SIGTERM, 143)
    assert os.listdir(temp) == []


def test_the_launcher_runs_several_replays_at_once_and_prints_nothing(
    project, sandbox, server, capfd
):
    run_id = record_commands(sandbox, server, "echo x >> made && cat made")
    source = ReplaySource.find(str(sandbox.log), run_id)
    command = RecordedCommand.of(source)
    variables = {name: str(value) for name, value in sandbox.env.items()}
    place = command.folder, str(sandbox.log)
    job = ReplayJob(
        source, ReplayConfig(), command.words([]), command.own_words, *place, variables=variables
    )
    environment = dict(os.environ)

    def replay_and_check(_):
        runner = BackgroundRunner(600, threading.Event())
        with PreparedReplay(job) as prepared:
            result = prepared.run(runner)
            check = prepared.run_in_folder(["grep", "-qx", "x", "made"], runner)
        return result, check

    outcomes = list(ThreadPoolExecutor(2).map(replay_and_check, range(2)))

    assert [(result.status, result.tally.unused, check) for result, check in outcomes] == [
        (0, 0, 0)
    ] * 2
    logged = {line["meta"]["runId"] for line in sandbox.lines()[1:]}
    assert {result.new_run_id for result, _ in outcomes} == logged
    assert (capfd.readouterr(), dict(os.environ)) == (("", ""), environment)


MARKED = """
import os, pathlib, subprocess, sys, pytest

@pytest.mark.sfa_replay(files={files})
def test_it(sfa_folder):
    assert pathlib.Path.cwd() == sfa_folder != pathlib.Path(__file__).parent
    subprocess.run([sys.executable, "../agent.py"], check=True)
    if "EXTRA" in os.environ:
        (sfa_folder / "extra.txt").write_text("more")
"""


@pytest.mark.parametrize("files", [True, False])
def test_a_marked_test_is_recorded_in_a_scratch_folder_too(project, sandbox, server, files):
    def run_pytest(*arguments, **env):
        options = "-q", "-p", "sfa_logging._pytest_plugin", "-p", "no:cacheprovider"
        env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = 1
        return sandbox.execute(sandbox.python, "-m", "pytest", *options, *arguments, env=env).stdout

    write_shell_agent(sandbox)
    project.write("test_it.py", MARKED.format(files=files))
    server.script(bash("echo x >> made; pwd"), "Done.")

    assert "1 passed" in run_pytest("--sfa-record=missing")
    assert ('"part":"files"' in project.read("test_it.test_it.pack.jsonl")) == files
    assert "1 passed" in run_pytest()
    assert ("recorded run's: extra.txt" in run_pytest(EXTRA=1)) == files
    assert (len(server.requests), (project.path / "made").exists()) == (2, False)


def test_the_launcher_imports_nothing_from_the_working_folder(sandbox, server):
    for name in ("argparse.py", "random.py"):
        sandbox.write(name, "raise SystemExit('imported')")
    record_commands(sandbox, server)

    result = sandbox.cli("replay", "last", cwd=sandbox.root)

    assert (result.stdout, result.returncode) == ("Done.\n", 0)


def test_what_a_live_replay_wrote_is_kept_even_if_nothing_is_logged(project, sandbox, server):
    record_commands(sandbox, server)
    server.script(bash("echo code > new.py"), "Done.")
    env = {"SFA_NO_LOG": 1, "TMPDIR": sandbox.root}

    result = replay(sandbox, "replay", "last", "--live-from", 1, env=env)

    kept = Path(re.search(r"is kept in (.*): new.py\n", result.stderr)[1])
    assert ((kept / "new.py").read_text(), len(sandbox.lines())) == ("code\n", 1)


def test_another_agent_at_work_in_the_folder_is_left_alone(project, sandbox, server, may_mount):
    run_id = record_commands(sandbox, server, "echo x >> made")
    server.script(Reply(after=0))
    sandbox.start(sandbox.python, "../agent.py", env=RECORD)
    wait_until(lambda: len(server.requests) == 3)

    refused = replay(sandbox, "replay", run_id, "--in-place")
    assert (refused.returncode, "is at work in" in refused.stderr) == (1, True)
    assert replay(sandbox, "replay", run_id).stdout == "Done.\n"


def test_a_stored_replay_names_the_real_folder_behind_its_copy():
    sample = ROOT / "tests/samples/scratch-1/executions.jsonl"
    location = RecordedLocation.of(ReplaySource.find(str(sample), "last").top)
    copy = "/tmp/sfa-scratch-k3j5h7g9/copy/home/me/calc"

    assert (location.work_folder, location.cwd) == (copy, f"{copy}/src")
    assert (location.real_work_folder, location.real_cwd) == ("/home/me/calc", "/home/me/calc/src")
    assert location.shell_cwd == "/tmp/sfa-scratch-k3j5h7g9/link/source"
