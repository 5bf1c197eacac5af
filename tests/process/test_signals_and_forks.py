import os
import signal

import pytest

from sfa_logging._base import locks
from tests.support.sandbox import SET_UP, wait_until

# In short naps: Python misses a signal that comes just before it goes to sleep, until it wakes.
WAIT = "import time\nprint('ready', flush=True)\nwhile True: time.sleep(0.05)\n"


def signalled(sandbox, code, number, **options):
    process = sandbox.start(sandbox.python, sandbox.agent(code, **options))
    assert process.stdout.readline() == "ready\n"
    process.send_signal(number)
    process.stdout_text, process.stderr_text = process.communicate(timeout=60)
    return process


@pytest.mark.parametrize(
    ("number", "summary"),
    [
        (signal.SIGINT, "KeyboardInterrupt"),
        (signal.SIGTERM, "terminated by SIGTERM"),
        (signal.SIGHUP, "terminated by SIGHUP"),
    ],
)
def test_signal_is_logged_and_still_kills(every_python, number, summary):
    at_default = "import signal\nsignal.signal(2, signal.default_int_handler)\n"
    at_default += "signal.signal(1, signal.SIG_DFL)\nsfa_logging.configure()\n"

    process = signalled(every_python, at_default + WAIT, number)

    line = every_python.line()
    assert process.returncode == -number
    assert (line["exitCode"], line["outputSummary"]) == (128 + number, summary)


def test_sigterm_runs_no_cleanup_that_it_would_have_skipped(sandbox):
    code = "import atexit\natexit.register(print, 'cleanup')\n" + WAIT

    assert signalled(sandbox, code, signal.SIGTERM).stdout_text == ""


@pytest.mark.parametrize(
    ("handler", "status"),
    [("signal.SIG_IGN", 0), ("lambda *_: exit(5)", 5), ("lambda *_: None", 0)],
)
@pytest.mark.parametrize("order", ["{app}\n{ours}", "{ours}\n{app}"])
def test_app_keeps_control_of_its_signals(every_python, order, handler, status):
    steps = order.format(app=f"signal.signal(15, {handler})", ours="sfa_logging.configure()")
    code = f"import signal, sfa_logging\n{steps}\nsignal.raise_signal(15)"

    result = every_python.run(code, set_up="")

    assert (result.returncode, every_python.line()["exitCode"], result.stderr) == (
        status,
        status,
        "",
    )


def test_app_that_calls_the_previous_handler_is_not_killed_by_it(sandbox):
    result = sandbox.run("""
        import signal
        previous = signal.signal(15, lambda *details: callable(previous) and previous(*details))
        signal.raise_signal(15)
    """)

    assert (result.returncode, sandbox.line()["exitCode"]) == (0, 0)


def test_signals_can_be_left_alone(sandbox):
    set_up = "import sfa_logging\nsfa_logging.configure(signals=False)\n"

    process = signalled(sandbox, WAIT, signal.SIGTERM, set_up=set_up)

    assert (process.returncode, sandbox.lines()) == (-15, [])


def test_set_up_off_the_main_thread(every_python):
    result = every_python.run(
        """
        import sys, threading, sfa_logging
        thread = threading.Thread(target=sfa_logging.configure)
        thread.start()
        thread.join()
        sys.exit(3)
        """,
        set_up="",
    )

    assert (result.returncode, every_python.line()["exitCode"], result.stderr) == (3, 3, "")


@pytest.mark.parametrize(
    ("app", "number", "status"),
    [("", 15, 143), ("", 2, 0), ("signal.signal(15, lambda *_: exit(4))", 15, 0)],
)
def test_signal_during_the_final_write(every_python, app, number, status):
    result = every_python.run(f"""
        import signal
        signal.signal(2, signal.default_int_handler)
        {app}
        handler = logging.getLogger("sfa").handlers[0]
        handler.addFilter(lambda record: signal.raise_signal({number}) or True)
    """)

    assert every_python.line()["exitCode"] == status
    assert result.returncode == (-15 if status else 0)


@pytest.mark.warns("holds the lock")
def test_signal_while_the_line_waits_for_the_lock(sandbox):
    sandbox.env["SFA_LOGGING_MAXSIZEMB"] = "0.000001"
    sandbox.run("pass")
    lock = f"{sandbox.log}.lock"

    with locks.holding(lock, 1):
        process = sandbox.start(sandbox.python, sandbox.agent("import sys; sys.stdin.read()"))
        process.stdin.close()
        folder = f"/proc/{process.pid}/fd"
        if not os.path.isdir(folder):
            pytest.skip("needs /proc to see that the lock is awaited")
        wait_until(lambda: lock in [os.path.realpath(f"{folder}/{n}") for n in os.listdir(folder)])
        process.terminate()
        process.wait(60)

    assert (process.returncode, sandbox.lines()[-1]["exitCode"]) == (-15, 143)


def test_signal_while_the_line_is_being_made(sandbox):
    result = sandbox.run("""
        import signal
        from sfa_logging._program import main_state
        sfa_logging.configure(record=True)
        main_state().recorder.before_end.add(lambda: signal.raise_signal(15))
    """)

    assert (result.returncode, sandbox.line()["exitCode"]) == (-15, 143)


LATE_SIGNAL = """
    import signal
    handler = sfa_logging.SFAResultHandler("results")
    handler.addFilter(lambda record: record.msg != "run.end" or not signal.raise_signal(15))
"""


def test_signal_after_the_line_does_not_make_it_false(every_python):
    result = every_python.run(LATE_SIGNAL + "    exit(3)")

    assert every_python.line()["exitCode"] == result.returncode == 3
    assert list(every_python.work.rglob("trace.json"))


def test_signal_after_the_line_still_ends_a_process_that_lingers(sandbox):
    linger = "import atexit, time\natexit.register(time.sleep, 60)\n"
    hurry = "import sfa_logging._process as signals\nsignals._GRACE_SECONDS = 1\n"

    assert sandbox.run(LATE_SIGNAL, set_up=linger + hurry + SET_UP).returncode == -15


@pytest.mark.parametrize(
    "removal",
    [
        "import asyncio; asyncio.run(serve())",
        "import asyncio, uvloop; uvloop.run(serve(remove=True))",
        "signal.signal(15, lambda *_: None); signal.signal(15, signal.SIG_DFL)",
    ],
)
def test_signal_after_the_app_has_removed_its_own_handler(sandbox, removal):
    result = sandbox.run(f"""
        import signal
        async def serve(remove=False):
            asyncio.get_running_loop().add_signal_handler(15, print)
            if remove:
                asyncio.get_running_loop().remove_signal_handler(15)
        {removal}
        signal.raise_signal(15)
    """)

    assert (result.returncode, sandbox.line()["exitCode"]) == (-15, 143)


def test_app_can_take_our_handler_away(sandbox):
    code = "import signal; signal.signal(15, signal.SIG_DFL); print(repr(signal.getsignal(15)))"

    assert "SIG_DFL" in sandbox.run(code).stdout


@pytest.mark.parametrize(
    "first_use",
    [
        "sfa_logging.invocation({'when': date.today()}).__enter__()",
        "run.tool('search').__enter__()",
        "run.set_agent('token=abcdefgh12345678')",
    ],
)
def test_fork_while_another_thread_loads_a_module_for_us(every_python, first_use):
    result = every_python.run(f"""
        import os, signal, sys, threading, time, warnings
        from datetime import date
        from sfa_logging import invocation
        warnings.simplefilter("ignore")  # Python's own, about forking with threads
        is_loading = threading.Event()
        def slow_down(event, details):
            if event == "exec" and threading.current_thread() is not threading.main_thread():
                is_loading.set()
                time.sleep(0.002)
        sys.addaudithook(slow_down)
        def use():
            {first_use}
        threading.Thread(target=use).start()
        is_loading.wait()
        if os.fork() == 0:
            signal.alarm(20)
            use()
            os._exit(0)
        exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """)

    assert (result.returncode, result.stderr) == (0, "")


def test_value_that_logs_while_it_is_written(sandbox):
    result = sandbox.run("""
        class Chatty:
            def __str__(self):
                run.error("from __str__")
                return "chatty"
        run.meta.setdefault("late", []).append(Chatty())
    """)

    assert (result.returncode, sandbox.line()["meta"]) == (0, {"late": ["chatty"]})


@pytest.mark.parametrize("ending", ["sys.exit(2)", "os._exit(2)", "os.kill(os.getpid(), 15)"])
def test_forked_child_writes_no_line(every_python, ending):
    every_python.run(f"""
        import os, sys
        if os.fork() == 0:
            {ending}
        run.set_output(os.waitstatus_to_exitcode(os.wait()[1]))
    """)

    assert every_python.line()["outputSummary"] == ("-15" if "kill" in ending else "2")


@pytest.mark.parametrize("record", ["0", "1"])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_log_their_invocations_but_no_process_line(every_python, method, record):
    result = every_python.run(
        f"""
        import multiprocessing, time
        def work(number):
            with sfa_logging.invocation(input=number), run.tool("square"):
                return number * number
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                run.set_output(pool.map(work, [1, 2, 3]))
                pool.map_async(sum, [range(10**12)] * 2)  # only a signal at its default ends these
                time.sleep(0.1)
        """,
        env={"SFA_LOGGING_RECORD": record},
    )

    *calls, process = every_python.lines()
    assert (result.returncode, result.stderr, process["outputSummary"]) == (0, "", "[1,4,9]")
    assert sorted(call["inputSummary"] for call in calls) == ["1", "2", "3"]
    for key in ("sessionId", "depth", "callChain"):
        assert [call[key] for call in calls] == [process[key]] * 3
    if record == "1":
        assert len(every_python.journals()) == 4
        assert {call["meta"]["parentRunId"] for call in calls} == {process["meta"]["runId"]}


def test_message_that_blocks_in_another_thread_does_not_hold_up_the_end(sandbox):
    result = sandbox.run("""
        import os, threading, time
        class Stuck:
            def __repr__(self):
                os.kill(os.getpid(), 15)
                time.sleep(600)
        logging.lastResort = None
        threading.Thread(target=logging.getLogger("sfa.app").error, args=("%r", Stuck())).start()
        while True:
            time.sleep(0.01)
    """)

    assert (result.returncode, sandbox.line()["exitCode"]) == (-15, 143)


@pytest.mark.parametrize("step", ["stat", "open", "lseek", "close"])
def test_interrupt_while_an_invocation_is_written(sandbox, step):
    sandbox.run(f"""
        import os
        real = os.{step}
        def interrupt(*arguments):
            os.{step} = real
            raise KeyboardInterrupt
        with sfa_logging.invocation("done"):
            os.{step} = interrupt
    """)

    assert [line["exitCode"] for line in sandbox.lines()] == [0, 130]


def test_apps_own_timeout_is_never_swallowed(sandbox):
    result = sandbox.run(
        """
        import signal
        def time_out(*details):
            global is_over
            is_over = True
            raise TimeoutError
        signal.signal(signal.SIGALRM, time_out)
        for attempt in range(200):
            is_over = False
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0005 + attempt / 100_000)
                while not is_over:
                    with run.llm("some-model", {"a": list(range(50))}):
                        pass
                exit("swallowed")
            except TimeoutError:
                pass
        assert signal.getsignal(signal.SIGALRM) is time_out
        run.set_output("whole")
        """,
        env={"SFA_LOGGING_RESULTDIR": "results", "SFA_LOGGING_SESSIONDIR": "sessions"},
    )

    assert (result.returncode, result.stderr) == (0, "")
    assert next(sandbox.work.rglob("output.txt")).read_text() == "whole"
