"""What a look sees, what it stores, and what it leaves alone."""

import asyncio
import os
import shutil
import threading
from unittest import mock

import pytest

import sfa_logging
from sfa_logging._files import limits, recorder
from tests.support.llm_server import Reply
from tests.support.projects import Project, git, snapshot, turn

SECRET = "hunter2-Zx81-very-private"


def restored(project, *arguments):
    """Return the snapshot of the folder that `restore --to` writes."""
    target = project.sandbox.root / "restored"
    shutil.rmtree(target, ignore_errors=True)
    result = project.cli("restore", "last", "--to", target, *arguments)
    assert result.status == 0, result.err
    return snapshot(target)


def not_stored(project):
    return {row["path"]: row["reason"] for row in project.json("files", "last")["notStored"]}


def test_a_change_stands_under_the_call_and_tool_that_made_it(project):
    with project.recorded():
        project.write("plan.md", "Before any call")
        with turn("read_file", path="app.py"):
            pass
        with turn("bash", command="make"):
            project.write("app.py", "new\n")
            (project.path / "docs/notes.md").unlink()
        with turn("write_file", path="b.py"):
            project.write("b.py", "")

    assert project.json("files", "last")["changes"] == [
        {"call": 0, "tool": None, "path": "plan.md", "change": "added"},
        {"call": 2, "tool": "bash", "path": "app.py", "change": "modified"},
        {"call": 2, "tool": "bash", "path": "docs/notes.md", "change": "deleted"},
        {"call": 3, "tool": "write_file", "path": "b.py", "change": "added"},
    ]


def test_of_several_tools_the_one_that_names_a_file_is_taken_unless_it_only_reads(project):
    with project.recorded():
        run = sfa_logging.current_run()
        with turn("read_file", path="app.py"):
            pass
        with run.tool("write_file", {"path": "new.py"}):
            project.write("new.py", "x")
        with run.tool("bash", {"command": "black ."}):
            project.write("app.py", "formatted")

    tools = {row["path"]: row["tool"] for row in project.json("files", "last")["changes"]}
    assert tools == {"app.py": "write_file, bash", "new.py": "write_file"}


def test_an_unchanged_agent_is_recorded_with_no_setting_and_its_subagent_too(project, server):
    agent = """
        import httpx, json, os, subprocess, sys
        messages = [{"role": "user", "content": "Fix it"}]
        while True:
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            answer = httpx.post(url, json={"model": "local", "messages": messages}, verify=False)
            messages.append(answer.json()["choices"][0]["message"])
            for call in messages[-1].get("tool_calls") or sys.exit():
                subprocess.run([sys.executable, *json.loads(call["function"]["arguments"])["argv"]])
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": "ok"})
    """
    script = project.sandbox.agent(agent, "../agent.py")
    server.script(
        Reply(tool_calls=[("python", {"argv": ["-c", "open('a.txt', 'w').write('a')"]})]),
        Reply(tool_calls=[("delegate", {"argv": [str(script)]})]),
        Reply(tool_calls=[("python", {"argv": ["-c", "open('b.txt', 'w').write('b')"]})]),
    )
    sandbox = project.sandbox
    sandbox.execute(
        sandbox.python, script, env={"SFA_LOGGING_RECORD": 1}, cwd=project.path / "docs"
    )

    child, parent = (line["meta"]["runId"] for line in sandbox.lines())
    listed = project.json("files", parent)
    assert [list(change.values()) for change in listed["changes"]] == [
        [1, "python", "docs/a.txt", "added"],
        [2, "delegate", "docs/b.txt", "added"],
    ]
    assert project.changes(child) == [(1, "added", "docs/b.txt")]
    assert project.cli("files", parent).err == ""  # A subagent is no other agent.


def test_the_journal_begins_with_the_work_folder_and_branch_even_without_files(project):
    project.git("checkout", "--quiet", "-b", "fix/parser")
    with project.recorded(record_files=False) as result:
        pass

    process = result.run.process
    assert (process["workFolder"], process["branch"]) == (str(project.path), "fix/parser")
    assert result.files is None
    assert "recorded no files" in project.cli("files", "last").err


def test_the_repository_is_never_written_to_and_its_lock_is_not_needed(project):
    project.write("app.py", "dirty")
    os.utime(project.path / "docs/notes.md", (1, 1))  # `git status` would refresh the index.
    project.write(".git/index.lock", "")
    before = snapshot(project.path / ".git", with_git=True)
    with project.recorded(), turn():
        project.write("new.py", "new")
    project.cli("restore", "last", "--at", "1")

    assert snapshot(project.path / ".git", with_git=True) == before
    assert project.changes() == [(1, "added", "new.py")]


def test_contents_are_stored_once_and_not_if_git_has_them(project):
    committed = project.read("app.py")
    for _ in range(2):
        with project.recorded(), turn():
            project.write("a.txt", "same")
            project.write("b.txt", "same")
            project.write("copy.py", committed)

    assert project.stored_contents() == [b"same"]


def test_a_checkout_of_another_branch_is_not_copied(project):
    project.git("checkout", "--quiet", "-b", "other")
    project.write("app.py", "on the other branch")
    project.commit()
    project.git("checkout", "--quiet", "main")
    with project.recorded(), turn():
        project.git("checkout", "--quiet", "other")

    assert project.stored_contents() == []
    assert restored(project) == snapshot(project.path)


@pytest.mark.posix
def test_the_store_is_private(project):
    with project.recorded(), turn():
        project.write("a.txt", "text")

    for folder, _, names in os.walk(project.store.path):
        assert os.stat(folder).st_mode & 0o777 == 0o700
        assert {os.stat(os.path.join(folder, name)).st_mode & 0o777 for name in names} <= {0o600}


def keep_size_and_time(project):
    path = project.path / "app.py"
    status = path.stat()
    path.write_bytes(path.read_bytes().upper())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def replace_a_folder_with_a_link_to(target):
    def edit(project):
        shutil.rmtree(project.path / "docs")
        project.write("../outside/file.txt", "not in the work folder")
        (project.path / "docs").symlink_to(target)

    return edit


def replace_a_file_with_a_folder(project):
    (project.path / "app.py").unlink()
    project.write("app.py/inner.py", "inner")


EDITS = {
    "same size and time": keep_size_and_time,
    "empty file": lambda project: project.write("empty", ""),
    "empty folder": lambda project: (project.path / "a/b").mkdir(parents=True),
    "execute bit": lambda project: (project.path / "app.py").chmod(0o755),
    "private mode": lambda project: (project.path / "app.py").chmod(0o600),
    "link": lambda project: (project.path / "link").symlink_to("../outside"),
    "rename": lambda project: (project.path / "docs").rename(project.path / "manual"),
    "odd name": lambda project: project.write(os.fsdecode(b'caf\xe9 "\n\t*.txt'), "x"),
    "CRLF": lambda project: project.write("app.py", project.read("app.py").replace("\n", "\r\n")),
    "binary": lambda project: project.write("data.bin", bytes(range(256))),
    "folder to link": replace_a_folder_with_a_link_to("../outside"),
    "folder to link loop": replace_a_folder_with_a_link_to("docs"),
    "file to folder": replace_a_file_with_a_folder,
}


@pytest.mark.posix
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_seen_and_restored_exactly(project, edit):
    project.git("config", "core.fileMode", "false")
    project.git("config", "core.autocrlf", "input")
    before = snapshot(project.path)
    with project.recorded(), turn():
        EDITS[edit](project)
    after = snapshot(project.path)

    assert after != before
    assert (restored(project, "--at", "1"), restored(project)) == (before, after)
    if edit != "empty folder":
        assert project.cli("restore", "last", "--at", "1").status == 0
        assert snapshot(project.path) == before
        assert project.cli("restore", "last").status == 0
        assert snapshot(project.path) == after


@pytest.mark.posix
def test_files_that_git_converts_or_does_not_check_are_as_on_disk(project, monkeypatch):
    project.git("config", "filter.shout.clean", "tr a-z A-Z")
    project.write(".gitattributes", "*.txt text eol=crlf\n*.cfg filter=shout\n")
    project.write("dos.txt", "a\r\nb\r\n")
    project.write("quiet.cfg", "lower case")
    project.write("local.ini", "debug=0")
    project.commit()
    project.git("update-index", "--assume-unchanged", "local.ini")
    project.write("local.ini", "debug=1")
    assert project.git("status", "--short") == ""
    monkeypatch.setattr("sfa_logging._files.watching._CLOCK_TICK_NS", 0)  # No file counts as new.
    with project.recorded():
        pass

    assert restored(project) == snapshot(project.path)


@pytest.mark.parametrize("kind", ["nested", "submodule"])
def test_the_files_of_an_inner_repository_are_plain_files(project, kind):
    inner = project.path / "vendor"
    project.write("vendor/lib.py", "old")
    project.write("vendor/.gitignore", "private.txt\n")
    project.write("vendor/private.txt", "ignored by the inner one")
    git(inner, "init", "--quiet")
    git(inner, "add", "--all")
    git(inner, "commit", "--quiet", "--message", "Inner")
    if kind == "submodule":
        project.git("submodule", "--quiet", "add", "./vendor", "vendor")
        project.git("submodule", "--quiet", "absorbgitdirs")
        project.commit()
    git_before = snapshot(project.path / ".git", with_git=True)
    with project.recorded(), turn():
        project.write("vendor/lib.py", "new")

    assert project.changes() == [(1, "modified", "vendor/lib.py")]
    assert restored(project, "--at", "1")["vendor/lib.py"][1] == b"old"
    assert not_stored(project) == {"vendor/private.txt": "ignored"}
    assert snapshot(project.path / ".git", with_git=True) == git_before
    assert git(inner, "log", "--format=%s") == "Inner"


@pytest.mark.parametrize("kind", ["linked worktree", "no commit", "sha256", "subfolder", "no git"])
def test_other_kinds_of_folder(project, kind):
    folder = project.sandbox.root / "other"
    if kind == "linked worktree":
        project.git("worktree", "add", "--quiet", folder)
    elif kind == "subfolder":
        folder = project.path / "docs"
    folder.mkdir(exist_ok=True)
    other = Project(project.sandbox, folder)
    if kind in ("no commit", "sha256"):
        other.git(
            "init", "--quiet", "--object-format=" + ("sha256" if kind == "sha256" else "sha1")
        )
    for number in range(40):
        other.write(f"old/{number}.txt", str(number))
    if kind in ("sha256", "subfolder"):
        other.commit()
    before = snapshot(folder)
    with other.recorded(record_files=True), turn():
        other.write("old/7.txt", "changed")
        project.write("app.py", "outside the work folder")
        if kind != "no git":
            other.commit()

    assert other.changes() == [(1, "modified", "old/7.txt")]
    assert (restored(other, "--at", "1"), restored(other)) == (before, snapshot(folder))
    if kind != "no git":
        assert other.json("restore", "last")["fetch"]


def test_a_folder_without_git_is_recorded_only_when_asked_and_without_generated_folders(sandbox):
    plain = Project(sandbox, sandbox.work)
    for name in ("a.txt", "node_modules/x.js", "env/pyvenv.cfg", "env/lib/big.py"):
        plain.write(name, name)
    with plain.recorded() as unasked:
        pass
    with plain.recorded(record_files=True):
        pass

    assert unasked.files is None
    assert plain.stored_contents() == [b"a.txt"]
    assert not_stored(plain) == {"env/": "ignored", "node_modules/": "ignored"}


@pytest.mark.warns("recorded only if workFolder names it")
def test_the_home_folder_is_recorded_only_if_it_is_named(project, home, monkeypatch, printed):
    git(home, "init", "--quiet")
    (home / "diary.txt").write_text("private")
    monkeypatch.chdir(home)
    with project.recorded(work_folder=None) as by_default:
        pass
    assert (by_default.files, printed) == (None, [])
    with project.recorded(work_folder=None, record_files=True) as switched_on:
        pass
    assert (switched_on.files, len(printed)) == (None, 1)
    with project.recorded(work_folder=home):
        pass
    assert project.stored_contents() == [b"private"]


def test_what_is_not_stored_is_listed(project, monkeypatch):
    monkeypatch.setattr(limits, "LARGEST_FILE", 500)
    project.write(".venv/lib/x.py", "ignored")
    project.write(".env", "TOKEN=first")
    with project.recorded({"SERVICE_API_KEY": SECRET}), turn():
        project.write(".env", "TOKEN=second one")
        project.write("run.log", "ignored too")
        project.write("settings.toml", f"key = '{SECRET}'")
        project.write("wide.txt", SECRET.encode("utf-16"))
        project.write("data.csv", "x" * 501)
        project.commit()

    assert not_stored(project) == {
        ".env": "credential",
        ".venv/": "ignored",
        "data.csv": "large",
        "run.log": "ignored",
        "settings.toml": "secret",
        "wide.txt": "secret",
    }
    changed = [path for _, _, path in project.changes()]
    assert changed == [".env", "data.csv", "settings.toml", "wide.txt"]
    stored = b"".join(project.stored_contents())
    assert [text for text in (SECRET, "TOKEN=", "xxx", "ignored") if text.encode() in stored] == []
    listed = project.cli("files", "last").out
    assert "Not stored, as they hold secrets: settings.toml, wide.txt" in listed


def test_a_secret_that_is_learnt_late_is_taken_out_of_the_store(project):
    project.write("config.yaml", f"key: {SECRET}")
    with project.recorded() as earlier:
        pass
    with project.recorded():
        assert len(project.stored_contents()) == 1
        os.environ["SERVICE_API_KEY"] = SECRET
    with project.recorded():  # This one does not know the secret.
        pass

    assert project.stored_contents() == []
    assert project.json("files", earlier.id)["notStored"][0]["reason"] == "secret"


def test_a_run_that_knows_a_secret_takes_out_what_another_stored(project):
    project.write("config.yaml", f"key: {SECRET}")
    with project.recorded() as unknowing:
        pass
    with project.recorded(secrets=[SECRET]):
        pass

    assert project.stored_contents() == []
    assert SECRET not in project.cli("pack", unknowing.id, "-o", "-").out


def test_an_everyday_word_as_a_password_keeps_no_file_out(project):
    with project.recorded({"DB_PASSWORD": "postgres"}), turn():
        project.write("README", "Install postgres first.")
    assert project.stored_contents() == [b"Install postgres first."]


def test_an_ignored_work_folder_is_a_folder_without_git(project):
    build = Project(project.sandbox, project.write("build/old.txt", "old").parent)
    with build.recorded(), turn():
        build.write("old.txt", "new")
    assert build.changes() == [(1, "modified", "old.txt")]


def test_new_files_are_judged_by_gits_rules_at_every_look(project):
    with project.recorded():
        for name in ("a.log", ":b.log", "docs/c.log", "docs/d.txt", "new/e.log"):
            with turn():
                project.write(name, name)
    assert project.stored_contents() == [b"docs/d.txt"]


def test_a_file_that_becomes_ignored_is_not_deleted(project):
    project.write("out/result.txt", "kept")
    with project.recorded() as result, turn():
        project.write(".gitignore", "out/\n")

    assert project.changes() == [(1, "modified", ".gitignore")]
    assert result.files.at_start().made_later == set()
    project.cli("restore", "last")
    assert project.read("out/result.txt") == "kept"


@pytest.mark.parametrize("directory", ["output", "."])
def test_our_own_logs_and_layouts_in_the_work_folder_are_no_changes(project, directory):
    project.sandbox.log = project.path / "executions.jsonl"
    layouts = dict.fromkeys(("result_dir", "session_dir", "checkpoint_dir"), directory)
    with project.recorded(**layouts):
        for _ in range(2):
            with turn():
                project.write("a.txt", "a")

    assert project.changes() == [(1, "added", "a.txt")]
    assert "runs/files" not in project.git("status", "--short", "--untracked-files=all")


def test_invocations_and_runs_without_content_record_no_files(project):
    with project.recorded(), sfa_logging.invocation("search") as call, turn():
        project.write("a.txt", "a")
    assert "recorded no files" in project.cli("files", call.run_id).err
    shutil.rmtree(project.store.path)
    with project.recorded(record_content=False), turn():
        project.write("b.txt", "b")
    assert not os.path.exists(project.store.path)


def test_a_suppressed_run_leaves_nothing_in_the_store(project):
    project.write("private.txt", "private")
    with project.recorded():
        sfa_logging.current_run().suppress()
    assert project.stored_contents() == os.listdir(project.store.manifests_folder) == []


def test_files_follow_the_journal_to_a_log_that_is_set_later(project):
    project.write("dirty.txt", "dirty")
    first_log = project.sandbox.log
    with project.recorded():
        project.sandbox.log = first_log.parent.parent / "later" / "log.jsonl"
        del os.environ["SFA_LOG_FILE"]
        sfa_logging.configure(file=project.sandbox.log)
        with turn():
            project.write("a.txt", "a")

    assert restored(project) == snapshot(project.path)
    assert project.stored_contents() == []


@pytest.mark.warns("cannot record the files")
@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [
        ("MOST_FILES", 8, "over 8 files"),
        ("MOST_BYTES_PER_LOOK", 5000, "one look found over"),
        ("MOST_BYTES_PER_RUN", 5000, "the run has stored"),
        ("LONGEST_LOOK_SECONDS", 0, "takes over 0 seconds"),
    ],
)
def test_past_a_limit_recording_of_files_stops_once(
    project, monkeypatch, printed, limit, value, reason
):
    with project.recorded() as result:
        with turn():
            project.write("a.txt", "a")
        expected = snapshot(project.path)
        for step in range(3):
            with turn():
                monkeypatch.setattr(limits, limit, value)
                for number in range(9):
                    project.write(f"data/{number}", f"{step}{number}" * 500)

    assert (len(printed), reason in printed[0], result.run.status) == (1, True, "completed")
    assert "stopped after call 2" in project.cli("files", "last").err
    assert restored(project, "--at", "2") == expected
    for point in ([], ["--at", "3"]):
        refusal = project.cli("restore", "last", *point)
        assert (refusal.status, reason in refusal.err) == (1, True)


@pytest.mark.posix
@pytest.mark.warns("File too large")
def test_a_full_disk_costs_the_files_and_nothing_else(project):
    code = """
        import os, resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        with run.llm("local", "One"):
            open("noise.bin", "wb").write(os.urandom(200_000))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with run.llm("local", "Two"):
            print("went on")
    """
    result = project.sandbox.run(code, env={"SFA_LOGGING_RECORD": 1})

    assert (result.returncode, result.stdout) == (0, "went on\n")
    assert result.stderr.count("warning") == 1
    assert "File too large" in project.cli("files", "last").err
    assert [name for name in os.listdir(project.store.objects_folder) if "tmp" in name] == []


@pytest.mark.warns("git is not installed")
def test_without_git_a_repository_is_not_recorded_and_the_reason_is_kept(project):
    with project.recorded({"PATH": str(project.path)}) as result:
        pass
    assert result.run.status == "completed"
    assert "git is not installed" in project.cli("files", "last").err


def test_a_look_that_ctrl_c_interrupts_is_repeated_by_the_next(project, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with project.recorded():
        with turn():
            project.write("a.txt", "a")
            project.commit()
        with monkeypatch.context() as patched:
            patched.setattr(recorder, "append_to", interrupt)
            with pytest.raises(KeyboardInterrupt), turn():
                pass

    assert project.changes() == [(1, "added", "a.txt")]
    assert project.json("restore", "last")["fetch"]


def test_threads_that_call_at_once_record_each_change_once(project):
    def work(number):
        with turn():
            project.write(f"{number}.tmp.log", "x").rename(project.path / f"{number}.txt")

    with project.recorded():
        threads = [threading.Thread(target=work, args=[number]) for number in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    assert sorted(path for _, _, path in project.changes()) == [f"{n}.txt" for n in range(8)]


def test_calls_that_are_sent_together_share_a_look(project, monkeypatch):
    monkeypatch.setattr("sfa_logging._recording.work_folder._BURST_IN_LOOKS", 10**9)
    spy = mock.create_autospec(recorder.FilesRecorder.look, side_effect=recorder.FilesRecorder.look)
    monkeypatch.setattr(recorder.FilesRecorder, "look", spy)

    async def ask():
        with sfa_logging.current_run().llm("local", "Classify"):
            await asyncio.sleep(0)

    async def ask_many():
        await asyncio.gather(*(ask() for _ in range(20)))

    with project.recorded():
        asyncio.run(ask_many())
        assert spy.call_count == 1
        with turn():
            assert spy.call_count == 2


def test_a_program_behind_the_proxy_has_its_files_recorded(project, server):
    agent = """
        import json, os, urllib.request
        body = json.dumps({"model": "local", "messages": [{"role": "user", "content": "Hi"}]})
        for name in "ab":
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            urllib.request.urlopen(url, body.encode()).read()
            open(name, "w").close()
        raise SystemExit(3)
    """
    sandbox = project.sandbox
    script = sandbox.write("../plain.py", agent)

    assert sandbox.cli("run", "--proxy", "--", sandbox.python, "-I", script).returncode == 3
    assert project.changes() == [(1, "added", "a"), (2, "added", "b")]


@pytest.mark.posix
@pytest.mark.parametrize(("signal", "calls"), [("SIGTERM", [1, 2]), ("SIGKILL", [1])])
def test_a_run_that_a_signal_ends(project, signal, calls):
    code = f"""
        import os, signal
        for name in "ab":
            with run.llm("local", "Hi"):
                open(name, "w").close()
        os.kill(os.getpid(), signal.{signal})
    """
    project.sandbox.run(code, name="../agent.py", env={"SFA_LOGGING_RECORD": 1})

    assert [call for call, _, _ in project.changes()] == calls
    result = project.cli("restore", "last", "--to", "../out")
    assert ("the run is killed" in result.err) == (signal == "SIGKILL")


def test_the_last_look_can_run_git_at_exit_on_every_python(every_python, project):
    code = "open('new.txt', 'w').close(); open('new.log', 'w').close()"
    project.sandbox.run(code, name="../agent.py", env={"SFA_LOGGING_RECORD": 1})
    assert project.changes() == [(0, "added", "new.txt")]


@pytest.mark.posix
def test_what_an_ordinary_user_may_not_read_is_listed_and_left_alone(project, monkeypatch):
    project.write("locked/inner.txt", "inner")
    project.write("locked.txt", "locked")
    real_open = os.open

    def refusing(path, *arguments, **options):  # Permissions would not stop root.
        if os.path.basename(os.path.normpath(path)).startswith("locked"):
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **options)

    with monkeypatch.context() as patched:
        patched.setattr(os, "open", refusing)
        with project.recorded(), turn():
            project.write("a.txt", "a")

    assert not_stored(project) == {"locked.txt": "unreadable", "locked/": "unreadable"}
    assert project.cli("restore", "last", "--at", "1").status == 0
    assert project.read("locked/inner.txt") == "inner"


def test_the_variables_of_a_git_hook_do_not_lead_to_another_repository(project):
    hook_variables = {"GIT_DIR": "/nowhere", "GIT_INDEX_FILE": "/nowhere/index"}
    with project.recorded(hook_variables), turn():
        project.write("a.txt", "a")
    assert project.changes() == [(1, "added", "a.txt")]


def test_a_known_secret_in_a_name_is_not_stored(project):
    secret = "correct-horse-battery"
    project.write(f"before-{secret}", "")
    with project.recorded({"DEPLOY_TOKEN": secret}) as run, turn():
        project.write(f"report-{secret}", "text")
        project.git("add", "--all")
        project.git("checkout", "--quiet", "-b", secret)

    with open(project.store.manifest_path(run.id)) as manifest:
        assert secret not in manifest.read()
    assert list(run.files.not_stored()) == ["before-***", "report-***"]
