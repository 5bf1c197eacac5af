import json
import signal
import sys

import pytest

from sfa_logging import History
from sfa_logging._base import locks
from tests.support.records import load_run
from tests.support.sandbox import ROOT, SET_UP, limit_file_size, wait_until

CALL = """
def call(text):
    with run.llm("m", [{"role": "user", "content": "a question " * 50}]) as span:
        span.set_output(text, cost=0.25)
"""
PAUSE = "print('paused', flush=True); input()\n"


@pytest.fixture(autouse=True)
def recorded(sandbox):
    sandbox.env["SFA_LOGGING_RECORD"] = "1"


def paused(sandbox, code):
    process = sandbox.start(sandbox.python, sandbox.agent(code))
    assert process.stdout.readline() == "paused\n"
    return process


def last(sandbox):
    return History(sandbox.log).load("last")


def replies(run):
    return [call.output for call in run.calls]


def statuses(sandbox):
    return [load_run(str(path)).status for path in sandbox.journals()]


@pytest.mark.posix
def test_many_open_runs_take_few_descriptors(sandbox):
    result = sandbox.run("""
        import asyncio, os, resource, socket
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        async def serve(all_open):
            with sfa_logging.invocation() as call, socket.socket(), call.tool("t"):
                await all_open.wait()
        async def main():
            all_open, before = asyncio.Event(), len(os.listdir("/dev/fd"))
            tasks = [asyncio.create_task(serve(all_open)) for _ in range(200)]
            await asyncio.sleep(0)
            print(len(os.listdir("/dev/fd")) - before - 200)
            all_open.set()
            await asyncio.gather(*tasks)
        asyncio.run(main())
    """)

    assert int(result.stdout) <= 3
    assert [line["exitCode"] for line in sandbox.lines()] == [0] * 201
    assert statuses(sandbox) == ["completed"] * 201
    assert len(list((sandbox.log.parent / "runs").iterdir())) == 201


def test_readers_tell_each_of_many_runs_as_ended_running_or_killed(sandbox):
    process = paused(
        sandbox,
        "with sfa_logging.invocation(agent='a'): pass\n"
        "calls = [sfa_logging.invocation(agent='b') for _ in range(10)]\n"
        "[call.__enter__() for call in calls]\n" + PAUSE,
    )
    assert statuses(sandbox) == ["completed", *["running"] * 11]
    assert not load_run(str(sandbox.journals()[0])).journal.has_writer()

    process.kill()
    process.wait()
    assert wait_until(lambda: statuses(sandbox) == ["completed", *["killed"] * 11], 10)

    for path in sandbox.journals():
        load_run(str(path)).journal.remove()
    assert list((sandbox.log.parent / "runs").iterdir()) == []


@pytest.mark.posix
@pytest.mark.parametrize("removals", [0, 1])
def test_nothing_stays_of_a_writer_that_is_killed_while_it_closes(sandbox, removals):
    result = sandbox.run(f"""
        import os, signal
        removed = []
        def unlink(path, real_unlink=os.unlink):
            if len(removed) == {removals}:
                os.kill(os.getpid(), signal.SIGKILL)
            removed.append(path)
            real_unlink(path)
        os.unlink = unlink
    """)
    assert result.returncode == -signal.SIGKILL

    (journal,) = sandbox.journals()
    load_run(str(journal)).journal.remove()
    assert list((sandbox.log.parent / "runs").iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only from the next event on")
def test_program_that_closes_all_descriptors_is_alive_and_recorded(sandbox):
    process = paused(
        sandbox,
        CALL + "call('before'); import os; os.closerange(3, 256)\n"
        "own = [open(f'own{n}', 'w') for n in range(10)]\n" + PAUSE + "call('after')\n" + PAUSE,
    )
    assert last(sandbox).status == "running"

    print(file=process.stdin, flush=True)
    process.stdout.readline()
    (lock,) = (sandbox.log.parent / "runs").glob(".writer-*")
    assert locks.is_held(str(lock))

    process.communicate("\n")
    assert (last(sandbox).status, replies(last(sandbox))) == ("completed", ["before", "after"])
    assert [path.read_text() for path in sandbox.work.glob("own*")] == [""] * 10


@pytest.mark.posix
def test_run_is_over_when_its_process_becomes_another_program(sandbox):
    paused(sandbox, f"import os, sys; os.execv(sys.executable, [sys.executable, '-c', {PAUSE!r}])")

    assert last(sandbox).status == "killed"


@pytest.mark.posix
@pytest.mark.parametrize("spare", ["", "os.closerange(3, 64)"], ids=["spare", "no spare"])
@pytest.mark.warns("executions.jsonl: .*Too many open files")
def test_journals_go_on_after_the_program_has_used_up_its_descriptors(sandbox, spare):
    result = sandbox.run(f"""
        import os, resource
        exec({CALL!r})
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        {spare}
        taken = []
        try:
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        except OSError:
            call("none left: password=hunter2hunter2")
            with sfa_logging.invocation(agent="zeta"):
                call("inside")
        for number in taken:
            os.close(number)
        call("again")
    """)

    main, invocation = (load_run(str(path)) for path in sandbox.journals())
    assert (result.returncode, main.status, invocation.status) == (0, "completed", "completed")
    assert replies(main) + replies(invocation) == ["none left: password=***", "again", "inside"]
    assert spare or result.stderr == ""


@pytest.mark.posix
@pytest.mark.warns("during its run")
@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        ("os.unlink(path)", ["one", "two"]),
        ("shutil.rmtree(os.path.dirname(path))", ["one", "two"]),
        ("os.rename(path, 'moved')", ["one", "two"]),
        ("os.truncate(path, 0)", ["two"]),
        ("os.truncate(path, 20)", ["two"]),
        ("os.truncate(path, os.path.getsize(path) - 20)", [None, "two"]),
        ("os.closerange(3, 64); os.unlink(path)", ["two"]),
    ],
)
def test_journal_that_is_deleted_or_cut_mid_run_warns_once_and_goes_on(sandbox, damage, kept):
    process = paused(
        sandbox,
        f"{CALL}import os, shutil; call('one')\n"
        f"path = os.path.join({str(sandbox.log.parent)!r}, 'runs', run.run_id + '.jsonl')\n"
        f"{damage}; call('two')\n{PAUSE}",
    )
    assert "rename" in damage or last(sandbox).status == "running"  # That shows at the end.

    _, warnings = process.communicate("\n")

    run = last(sandbox)
    assert (warnings.count("\n"), run.status, replies(run)) == (1, "completed", kept)
    assert run.cost == sandbox.line()["meta"]["costUsd"] == 0.5
    assert run.calls[-1].input[0]["content"].startswith("a question")


@pytest.mark.posix
@pytest.mark.warns("File too large", "lost events")
@pytest.mark.parametrize(("code", "status"), [(0, "completed"), (3, "failed")])
def test_views_agree_with_the_line_when_a_size_limit_cuts_the_journal(sandbox, code, status):
    result = sandbox.run(
        CALL + limit_file_size(3000) + f"for _ in range(40): call('x')\nraise SystemExit({code})"
    )

    shown = json.loads(sandbox.cli("show", "--json").stdout)
    (node,) = json.loads(sandbox.cli("tree", "--json").stdout)["runs"]
    assert (result.stderr.count("\n"), shown["status"], shown["exitCode"]) == (1, status, code)
    assert (node["status"], last(sandbox).cost) == (status, 10)
    assert "lost events" in sandbox.cli("show").stderr


FAKES = {
    "pyfakefs": "from pyfakefs.fake_filesystem_unittest import Patcher as fake\n",
    "freezegun": "import freezegun; fake = lambda: freezegun.freeze_time('2101-01-01')\n",
    "mock": "from unittest import mock; fake = lambda: mock.patch('time.time', return_value=5)\n",
}


@pytest.mark.parametrize("fake", FAKES.values(), ids=FAKES)
def test_recording_is_true_while_the_program_fakes_files_or_time(sandbox, fake):
    result = sandbox.run(
        f"""{CALL}{fake}
for text in ("first", "second"):
    with fake():
        with open("own", "w") as own:
            call(text)
            with sfa_logging.invocation(agent="zeta"):
                call("password=hunter2hunter2")
        assert open("own").read() == ""
call("after")
""",
        env={"SFA_LOGGING_RESULTDIR": "results", "SFA_LOGGING_SESSIONDIR": "sessions"},
    )

    main, *invocations = runs = [load_run(str(path)) for path in sandbox.journals()]
    assert (result.returncode, result.stderr, len(sandbox.lines())) == (0, "", 3)
    assert (main.status, replies(main)) == ("completed", ["first", "second", "after"])
    assert [replies(run) for run in invocations] == [["password=***"]] * 2
    assert len(list(sandbox.work.glob("results/executions/*/trace.json"))) == 3
    times = [scope.start_time for run in runs for scope in run.walk()]
    times += [entry.end_time for entry in History(sandbox.log).find()]
    assert all(0 <= time - main.start_time < 120 for time in times)


@pytest.mark.warns("during its run")
@pytest.mark.parametrize("fake", ["pyfakefs", "freezegun"])
def test_package_that_is_first_imported_inside_a_fake_goes_on_after_it(sandbox, fake):
    code = f"{FAKES[fake]}with fake():\n    exec({SET_UP + CALL!r})\n    call('in')\ncall('after')"
    code += "\nimport colorsys"  # The program can still import what is not loaded yet.

    result = sandbox.run(code, "-q", set_up="", env={"PYTHONPATH": ROOT})

    run = last(sandbox)
    assert (result.returncode, run.status, replies(run)[-1]) == (0, "completed", "after")
    assert abs(run.start_time - sandbox.log.stat().st_mtime) < 120
    assert sandbox.line()["durationMs"] < 120_000
