"""`exitCode` is the status that the parent sees, on every version of Python."""

import os
import select
import signal
import subprocess
import time

import pytest

from tests.support.sandbox import INTERRUPTED, IS_WINDOWS, SET_UP, shell_status

CLICK = """
import click
@click.command()
@click.option("--count", type=int, required={required})
def main(count):
    raise click.ClickException("no luck")
main()
"""

HIGHEST_STATUS = 2**32 - 1 if IS_WINDOWS else 255
ENDINGS = {
    "return": ("pass", 0, ""),
    "exception": ("raise KeyError('x')", 1, "KeyError: 'x'"),
    "syntax error": ("exec('def')", 1, None),
    "recursion": ("def f(): f()\nf()", 1, None),
    "exit()": ("import sys; sys.exit()", 0, ""),
    "exit(3)": ("import sys; sys.exit(3)", 3, ""),
    "exit(True)": ("import sys; sys.exit(True)", 1, ""),
    "exit(259)": ("import sys; sys.exit(259)", 259 if IS_WINDOWS else 3, ""),
    "exit(256)": ("import sys; sys.exit(256)", 256 if IS_WINDOWS else 0, ""),
    "exit(-1)": ("import sys; sys.exit(-1)", HIGHEST_STATUS, ""),
    "exit(huge)": ("import sys; sys.exit(10**30)", HIGHEST_STATUS, ""),
    "exit(text)": ("import sys; sys.exit('no input')", 1, "no input"),
    "exit(empty text)": ("import sys; sys.exit('')", 1, ""),
    "exit(float)": ("import sys; sys.exit(2.5)", 1, "2.5"),
    "exit(enum)": ("import enum, sys; sys.exit(enum.IntEnum('E', 'a b').b)", 2, ""),
    "raise": ("def main(): return 4\nraise SystemExit(main())", 4, ""),
    "raise class": ("raise SystemExit", 0, ""),
    "subclass": ("class Quit(SystemExit): pass\nraise Quit(6)", 6, ""),
    "own code": ("class Quit(SystemExit): code = 7\nraise Quit", 7, ""),
    "computed code": (
        "class A(SystemExit): pass\nclass B(A): code = property(lambda _: 8)\nraise B(1)",
        8,
        "",
    ),
    "changed code": ("try: exit(1)\nexcept SystemExit as e:\n e.code = 9\n raise", 9, ""),
    "builtin": ("exit(5)", 5, ""),
    "from import": ("from sys import exit; exit(6)", 6, ""),
    "finally": ("import sys\ntry: sys.exit(3)\nfinally: sys.exit(4)", 4, ""),
    "argparse": (
        "import argparse; argparse.ArgumentParser().parse_args(['--x'])",
        2,
        "agent.py: error: unrecognized arguments: --x",
    ),
    "click usage": (CLICK.format(required=True), 2, "MissingParameter: Missing option '--count'."),
    "click error": (CLICK.format(required=False), 1, "ClickException: no luck"),
    "asyncio": ("import asyncio, sys\nasync def f(): sys.exit(8)\nasyncio.run(f())", 8, ""),
    "caught": ("import sys\ntry: sys.exit(3)\nexcept SystemExit as e: e.code", 0, ""),
    "caught, then error": ("try: exit(3)\nexcept SystemExit: 1 / 0", 1, None),
    "in a thread": (
        "import sys, threading; threading.Thread(target=sys.exit, args=[3]).start()",
        0,
        "",
    ),
    "in a raw thread": (
        "import _thread, time; _thread.start_new_thread(exit, (3,)); time.sleep(0.1)",
        0,
        "",
    ),
    "in atexit": ("import atexit, sys; atexit.register(lambda: sys.exit(3))", 0, ""),
    "survived error": ("import code; code.InteractiveInterpreter().runsource('1 / 0')", 0, ""),
    "error after a console": ("import code; code.interact('', exitmsg=''); 1 / 0", 1, None),
    "hook that exits": ("import sys; sys.excepthook = lambda *a: sys.exit(9)\n1 / 0", 9, None),
    "interrupt": ("raise KeyboardInterrupt", INTERRUPTED, "KeyboardInterrupt"),
    "os._exit": ("import os; os._exit(7)", 7, ""),
    "os._exit in a thread": (
        "import os, threading; threading.Thread(target=os._exit, args=[4]).start()",
        4,
        "",
    ),
    "os._exit in atexit": ("import atexit, os; atexit.register(os._exit, 5)", 5, ""),
    "last error": ("run.error('disk %s', 'full'); exit(2)", 2, "disk full"),
    "error, then success": ("run.error('retrying')", 0, ""),
    "own output": ("run.set_output('half done'); 1 / 0", 1, "half done"),
}


@pytest.mark.parametrize(("code", "status", "summary"), ENDINGS.values(), ids=list(ENDINGS))
def test_line_has_the_status_that_the_parent_sees(every_python, code, status, summary):
    result = every_python.run(code)

    line = every_python.line()
    assert (line["exitCode"], shell_status(result.returncode)) == (status, status)
    assert "[sfa]" not in result.stderr
    if summary is None:
        assert "Error" in line["outputSummary"]
    else:
        assert line["outputSummary"] == summary


@pytest.mark.parametrize(
    ("body", "status", "summary"),
    [("raise typer.Exit(7)", 7, ""), ("raise KeyError('x')", 1, "KeyError: 'x'")],
)
def test_typer(sandbox, body, status, summary):
    result = sandbox.run(f"import typer\ndef main(): {body}\ntyper.run(main)")

    line = sandbox.line()
    assert (result.returncode, line["exitCode"], line["outputSummary"]) == (status, status, summary)


SET_UP_IN_MAIN = "def main():\n" + "".join(f"    {line}\n" for line in SET_UP.splitlines())
RETRY_THEN_FAIL = """\
    try:
        1 / 0
    except ZeroDivisionError as error:
        kept = error
    return 3
"""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("import sys", "sys.exit(main())"),
        ("from sys import exit", "exit(main())"),
        ("from sys import exit as leave", "leave(main())"),
        ("import sys", "def outer(a):\n b = lambda: a\n sys.exit(main())\nouter(1)"),
        ("from sys import exit", "def outer(): exit(int(main()))\nouter()"),
        ("import helper", "helper.leave(main())"),
        ("from os import _exit", "status = main()\n_exit(status)"),
    ],
)
def test_exit_that_was_looked_up_before_set_up(every_python, before, after):
    every_python.write("helper.py", "from sys import exit\ndef leave(status): exit(status)")

    result = every_python.run(f"{before}\n{SET_UP_IN_MAIN}{RETRY_THEN_FAIL}{after}", set_up="")

    assert (every_python.line()["exitCode"], result.returncode, result.stderr) == (3, 3, "")


@pytest.mark.parametrize(("ending", "status"), [("import sys; sys.exit(3)", 3), ("1 / 0", 1)])
@pytest.mark.parametrize(
    ("file", "arguments", "agent"),
    [
        ("my-tool.py", ["my-tool.py"], "my-tool"),
        ("tool.py", ["-m", "tool"], "tool"),
        ("pkg/__main__.py", ["-m", "pkg"], "pkg"),
        ("pkg/__init__.py", ["-m", "pkg"], "pkg"),
        ("folder/__main__.py", ["folder"], "folder"),
        ("unused.py", ["-c", "CODE"], "python"),
    ],
)
def test_each_way_to_start_python(every_python, file, arguments, agent, ending, status):
    every_python.agent(ending, name=file)
    arguments = [SET_UP + ending if part == "CODE" else part for part in arguments]

    result = every_python.execute(every_python.python, *arguments, "two", "words")

    line = every_python.line()
    assert (line["exitCode"], result.returncode) == (status, status)
    assert (line["agent"], line["inputSummary"]) == (agent, "two words")


def test_later_excepthook_prints_the_traceback_once(every_python):
    result = every_python.run("""
        import sys, traceback
        sys.excepthook = lambda *details: traceback.print_exception(*details)
        raise ValueError("once")
    """)

    assert every_python.line()["exitCode"] == result.returncode == 1
    assert result.stderr.count("Traceback") == 1


@pytest.mark.parametrize(
    "code",
    [
        "def f(): f()\ntry: f()\nexcept RecursionError as e: print(e, e.__context__)",
        "def f():\n try: raise KeyError\n finally: f()\ntry: f()\n"
        "except RecursionError as e: print(type(e.__context__), e)",
        "import sys; print([sys.monitoring.get_tool(n) for n in range(6)] if "
        "sys.version_info >= (3, 12) else '', sys.gettrace(), sys.getprofile())",
        "class Stop(KeyboardInterrupt): pass\nraise Stop",
        "import pickle, sys, os; print(pickle.loads(pickle.dumps(os._exit)) is os._exit)",
        "import sys; print('bye'); sys.exit('text')",
        "import signal; signal.raise_signal(signal.SIGTERM)",
    ],
)
def test_program_behaves_as_without_the_handler(every_python, code):
    with_handler = every_python.run(code)
    without = every_python.run(code, set_up="\n" * SET_UP.count("\n"))

    assert every_python.line()["exitCode"] == shell_status(without.returncode)
    for attribute in ("returncode", "stdout", "stderr"):
        assert getattr(with_handler, attribute) == getattr(without, attribute)


@pytest.mark.parametrize("status", [0xC0000005, 2**32 + 7])
def test_status_past_31_bits(every_python, status):
    result = every_python.run(f"import sys; sys.exit({status})")

    assert every_python.line()["exitCode"] == result.returncode


def test_imports_at_exit_do_not_change_death_by_interrupt(every_python):
    every_python.env["SFA_LOGGING_LOCKWRITES"] = "1"

    result = every_python.run("raise KeyboardInterrupt")

    assert result.returncode == (INTERRUPTED if IS_WINDOWS else -2)
    assert every_python.line()["exitCode"] == INTERRUPTED


@pytest.mark.parametrize(
    "code",
    [
        "print('x')",
        "print('x' * 6000)",
        "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.detach()); print('x')",
        pytest.param(
            "import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL); print('x')",
            marks=pytest.mark.posix,
        ),
    ],
)
@pytest.mark.parametrize("arguments", [["agent.py"], ["-m", "agent"]])
def test_output_that_cannot_be_flushed(every_python, arguments, code):
    def run_into_closed_pipe(set_up):
        every_python.agent(code, set_up=set_up)
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer) as pipe:
            return every_python.execute(every_python.python, *arguments, stdout=pipe)

    without, with_handler = run_into_closed_pipe(""), run_into_closed_pipe(SET_UP)

    # Python flushes a script's output before `atexit`, so SIGPIPE leaves that no line.
    is_too_early = "SIGPIPE" in code and arguments == ["agent.py"]
    logged = [line["exitCode"] for line in every_python.lines()]
    assert logged == ([] if is_too_early else [shell_status(without.returncode)])
    assert with_handler.returncode == without.returncode
    assert with_handler.stderr == without.stderr


@pytest.mark.parametrize("ending", ["", "exit(3)"])
@pytest.mark.posix
def test_interrupt_while_the_last_output_waits_for_its_reader(every_python, ending):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    while select.select([], [writer], [], 0)[1]:
        os.write(writer, bytes(4096))
    os.set_blocking(writer, True)
    code = "import atexit, os; atexit.register(lambda: print('last') or os.write(2, b'ending\\n'))"
    script = every_python.agent(f"{code}\n{ending}")
    with open(reader), open(writer) as pipe:
        process = every_python.start(every_python.python, script, stdout=pipe)
        assert process.stderr.readline() == "ending\n"
        time.sleep(0.5)  # until it is stuck in the flush
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]

    assert every_python.line()["exitCode"] == process.returncode == 120
    assert "sfa_logging" not in errors


GREEN = {
    "gevent": "import gevent.monkey; gevent.monkey.patch_all()\n",
    "eventlet": "import warnings; warnings.simplefilter('ignore')\n"
    "import eventlet; eventlet.monkey_patch()\n",
}


@pytest.mark.parametrize("order", ["{ours}{green}", "{green}{ours}"])
@pytest.mark.parametrize(
    ("library", "ending", "status"),
    [
        ("gevent", "sys.exit(4)", 4),
        ("gevent", "gevent.spawn(sys.exit, 5).join()", 5),
        pytest.param(
            "gevent",
            "gevent.spawn(os.kill, os.getpid(), 15); gevent.sleep(60)",
            143,
            marks=pytest.mark.posix,
        ),
        ("gevent", "gevent.spawn(lambda: 1 / 0).join()", 0),
        ("eventlet", "sys.exit(4)", 4),
    ],
)
def test_green_threads(sandbox, order, library, ending, status):
    set_up = order.format(ours=SET_UP, green=GREEN[library])

    result = sandbox.run(f"import os, sys\n{ending}", set_up=set_up)

    assert sandbox.line()["exitCode"] == shell_status(result.returncode) == status


@pytest.mark.posix
def test_green_threads_with_a_checkpoint_and_a_signal(sandbox):
    code = "import os, time; print('last words', flush=True)\n"
    code += "os.system(f'(sleep 0.2; kill {os.getpid()}) &'); time.sleep(60)"
    env = {"SFA_LOGGING_CHECKPOINTDIR": "kept"}

    result = sandbox.run(code, set_up=GREEN["gevent"] + SET_UP, env=env)

    assert (result.returncode, result.stderr, sandbox.line()["exitCode"]) == (-15, "", 143)
    assert "last words" in next(sandbox.work.rglob("agent.log")).read_text()


def test_green_threads_with_set_up_inside_main(sandbox):
    code = f"import sys\n{GREEN['gevent']}{SET_UP_IN_MAIN}    return 3\nsys.exit(main())"

    assert sandbox.run(code, set_up="").returncode == sandbox.line()["exitCode"] == 3


def test_set_up_in_a_second_interpreter(every_python):
    inner = SET_UP + "with sfa_logging.invocation('inner'): pass"
    result = every_python.run(f"""
        import sys, _testcapi
        assert _testcapi.run_in_subinterp({inner!r}) == 0
        sys.exit(3)
    """)

    lines = [(line["inputSummary"], line["exitCode"]) for line in every_python.lines()]
    assert (result.returncode, result.stderr, lines) == (3, "", [("inner", 0), ("", 3)])


def test_typo_in_an_interactive_session_is_no_failure(every_python):
    result = every_python.execute(every_python.python, "-i", input=SET_UP + "typo\n")

    assert every_python.line()["exitCode"] == result.returncode == 0


def test_exit_hooks_can_be_turned_off(every_python):
    result = every_python.run(
        """
        import os, sys
        before = sys.exit, os._exit, vars(SystemExit)["code"]
        import sfa_logging
        sfa_logging.SFAExecutionHandler()
        sfa_logging.SFAExecutionHandler(exit_hooks=False)
        assert before == (sys.exit, os._exit, vars(SystemExit)["code"])
        if sys.version_info >= (3, 12):
            assert not any(map(sys.monitoring.get_tool, range(6)))
        raise LookupError("still seen")
        """,
        set_up="",
        stdout=subprocess.DEVNULL,
    )

    line = every_python.line()
    assert (result.returncode, line["exitCode"]) == (1, 1)
    assert line["outputSummary"] == "LookupError: still seen"


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "os.execlp('true', 'true')"])
@pytest.mark.posix
def test_endings_that_leave_no_line(sandbox, ending):
    sandbox.run(f"import os; {ending}")

    assert sandbox.lines() == []
