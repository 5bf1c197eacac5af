import os
import signal
import struct
import subprocess
import sys

import pytest

from tests.support.programs import require
from tests.support.sandbox import SET_UP, wait_until

pytestmark = pytest.mark.posix
OFF = {"SFA_LOGGING_CHECKPOINTDIR": None}
WITHOUT_RELAY = "import sys; sys.frozen = True\n" + SET_UP
both_tees = pytest.mark.parametrize("set_up", [SET_UP, WITHOUT_RELAY], ids=["relay", "in-process"])


def outcome(result):
    return result.returncode, result.stdout, result.stderr


@both_tees
def test_output_and_status_are_unchanged_and_all_of_it_is_logged(sandbox, checkpoints, set_up):
    code = """
        import os, subprocess, sys
        print("text", flush=True)
        sys.stdout.buffer.write(b"bytes \\xff\\x00\\n"); sys.stdout.flush()
        os.write(1, b"descriptor\\n")
        subprocess.run(["sh", "-c", "echo child; echo child error >&2"])
        print("unfinished", end="")
        raise KeyError("boom")
    """
    plain = sandbox.run(code, set_up=set_up, env=OFF, encoding=None)
    teed = sandbox.run(code, set_up=set_up, encoding=None)
    assert outcome(teed) == outcome(plain)
    printed = checkpoints.only().printed
    for line in (plain.stdout + b"\n" + plain.stderr).splitlines():
        assert line in printed
    assert len(printed) == len(plain.stdout + plain.stderr)
    assert "KeyError: 'boom'" in checkpoints.only().sections["BACKTEST LOG"]


@pytest.mark.parametrize("patching", ["gevent.monkey.patch_all", "eventlet.monkey_patch"])
def test_copying_without_a_relay_does_not_stop_green_threads(sandbox, checkpoints, patching):
    set_up = f"import {patching.rpartition('.')[0]}; {patching}()\n{WITHOUT_RELAY}"

    result = sandbox.run(
        "print('x ' * 99_999, end='')", set_up=set_up, env={"PYTHONWARNINGS": "ignore"}
    )

    assert outcome(result) == (0, "x " * 99_999, "")
    assert checkpoints.only().printed == b"x " * 99_999


def test_streams_that_share_a_file_keep_their_order(sandbox, checkpoints):
    code = "import os\nfor n in range(2000): os.write(1 + n % 2, b'%d\\n' % n)"
    result = sandbox.run(code, stderr=subprocess.STDOUT)
    assert result.stdout.split() == [str(n) for n in range(2000)]
    assert checkpoints.only().printed.decode() == result.stdout


def test_an_error_is_never_logged_before_the_output_that_led_to_it(sandbox, checkpoints):
    sandbox.run(
        "import os\nfor n in range(3000): os.write(1, b'%d\\n' % n), os.write(2, b'!%d\\n' % n)"
    )
    place = {line: number for number, line in enumerate(checkpoints.only().printed.split())}
    assert all(place[b"%d" % n] < place[b"!%d" % n] for n in range(3000))


def test_stdout_that_is_a_file_can_be_reconfigured_and_is_whole_at_exit(sandbox, checkpoints):
    code = """
        import io, sys
        sys.stdout.reconfigure(encoding="utf-8")
        sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding="utf-8")
        print("é" * 500_000)
    """
    with open(sandbox.root / "out", "w") as out:
        process = sandbox.start(sandbox.python, sandbox.agent(code), stdout=out, stderr=out)
        assert process.wait() == 0
    assert (sandbox.root / "out").read_bytes() == checkpoints.only().printed
    assert checkpoints.only().printed.decode() == "é" * 500_000 + "\n"


def on_a_terminal(sandbox, code, set_up=SET_UP, env=None):
    import fcntl
    import termios

    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = sandbox.start(sandbox.python, sandbox.agent(code, set_up=set_up), env=env, **streams)
    os.close(terminal)
    return process, os.fdopen(screen, "r+b", buffering=0)


def read_until(screen, end=None):
    shown = b""
    while end is None or end not in shown:
        try:
            data = screen.read(4096)
        except OSError:
            break
        if not data:
            break
        shown += data
    return shown


@both_tees
def test_a_terminal_stays_a_terminal(sandbox, checkpoints, set_up):
    code = """
        import os, sys
        print(sys.stdout.isatty(), sys.stderr.isatty(), tuple(os.get_terminal_size()))
        print("\\x1b[31mhello", input("name? "))
        sys.exit(3)
    """
    seen = []
    for env in (OFF, None):
        process, screen = on_a_terminal(sandbox, code, set_up, env)
        with screen:
            shown = read_until(screen, b"name? ")
            screen.write(b"Ada\n")
            seen.append((shown + read_until(screen), process.wait()))
    assert seen[0] == seen[1]
    assert seen[1] == (b"True True (97, 31)\r\nname? Ada\r\n\x1b[31mhello Ada\r\n", 3)
    assert "hello Ada\n" in checkpoints.only().sections["BACKTEST LOG"]
    assert b"\x1b" not in (checkpoints.only().path / "agent.log").read_bytes()


def test_window_size_and_terminal_modes_pass_through(sandbox, checkpoints):
    import fcntl
    import termios

    process, screen = on_a_terminal(
        sandbox,
        """
        import os, termios, time, tty
        modes = termios.tcgetattr(1)
        tty.setcbreak(1)
        print("ready")
        key = os.read(0, 1)
        while os.get_terminal_size().columns != 50:
            time.sleep(0.01)
        termios.tcsetattr(1, termios.TCSANOW, modes)
        print("got", key)
        """,
    )
    with screen:
        read_until(screen, b"ready\r\n")
        fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", 20, 50, 0, 0))
        screen.write(b"k")
        assert read_until(screen, b"\n") == b"got b'k'\r\n"
        assert process.wait() == 0
        assert termios.tcgetattr(screen)[3] & termios.ICANON


def test_a_child_that_outlives_the_run_is_served_and_not_waited_for(sandbox, checkpoints):
    code = """
        import subprocess
        subprocess.Popen(["sh", "-c", "read line; echo late $line"])
        print("early")
    """
    process = sandbox.start(sandbox.python, sandbox.agent(code))
    assert process.wait(60) == 0
    assert process.communicate("news\n") == ("early\nlate news\n", "")
    assert checkpoints.only().printed == b"early\n"


@pytest.mark.parametrize("code", ["print('x')", "print('x', flush=True)"])
def test_a_pipe_closed_from_the_start_gives_the_same_ending(sandbox, checkpoints, code):
    results = []
    for env in (OFF, None):
        reading, writing = os.pipe()
        os.close(reading)
        results.append(outcome(sandbox.run(code, stdout=writing, env=env)))
        os.close(writing)
    assert results[0] == results[1]
    assert "BrokenPipeError" in results[1][2]


@both_tees
def test_a_pipe_closed_on_the_way_stops_the_writer(sandbox, checkpoints, set_up):
    agent = sandbox.agent("import os\nwhile True: os.write(1, b'y\\n')", set_up=set_up)
    process = sandbox.start(sandbox.python, agent)
    assert process.stdout.readline() == "y\n"
    process.stdout.close()
    assert "BrokenPipeError" in process.stderr.read()
    assert process.wait() == sandbox.line()["exitCode"] == 1
    assert b"BrokenPipeError" in checkpoints.only().printed


def test_closed_streams_are_left_alone(sandbox, checkpoints):
    agent = sandbox.agent("import sys; print('to stderr', file=sys.stderr)")
    result = sandbox.execute("sh", "-c", '"$0" "$1" <&- >&-', sandbox.python, agent)
    assert outcome(result) == (0, "", "to stderr\n")
    assert checkpoints.only().printed == b"to stderr\n"


def test_the_program_sees_no_thread_or_child_of_ours(sandbox, checkpoints):
    result = sandbox.run("""
        import os, sys, threading
        if not os.fork():
            print("forked")
            sys.exit()
        os.wait()
        try:
            os.wait()
        except ChildProcessError:
            print("no more children,", threading.active_count(), "thread")
    """)
    assert outcome(result) == (0, "forked\nno more children, 1 thread\n", "")
    assert checkpoints.only().printed.decode() == result.stdout


def test_c_code_that_prints_while_holding_the_gil_does_not_hang(sandbox, checkpoints):
    result = sandbox.run("""
        import ctypes
        ctypes.PyDLL(None).write(1, b"line\\n" * 400_000, 2_000_000)
    """)
    assert len(result.stdout) == len(checkpoints.only().printed) == 2_000_000


def test_sigterm_logs_buffered_text_without_printing_it(sandbox, checkpoints):
    code = "import os\nprint('still buffered')\nos.kill(os.getpid(), 15)"
    assert outcome(sandbox.run(code)) == outcome(sandbox.run(code, env=OFF))
    assert checkpoints.only().printed == b"still buffered\n"


def test_os_exit_flushes_no_more_than_it_would_have(sandbox, checkpoints):
    code = "import os\nprint('sent', flush=True)\nprint('lost')\nos._exit(4)"
    assert outcome(sandbox.run(code)) == (4, "sent\n", "")
    assert checkpoints.only().printed == b"sent\n"


def test_ctrl_c_reaches_the_agent_and_its_traceback_is_kept(sandbox, checkpoints):
    agent = sandbox.agent("import time\nprint('ready', flush=True)\ntime.sleep(100)")
    process = sandbox.start(sandbox.python, agent, start_new_session=True)
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate()[1]
    assert process.returncode == -signal.SIGINT
    assert b"KeyboardInterrupt" in checkpoints.only().printed


@both_tees
def test_split_and_late_secrets_never_reach_the_log(sandbox, checkpoints, set_up):
    code = """
        import os, sys, time
        def slowly(text):
            for part in (text[:7], text[7:] + "\\n"):
                os.write(1, part.encode())
                os.write(2, b"between\\n")
                time.sleep(0.02)
        slowly(os.environ["SERVICE_TOKEN"])
        os.environ["LATE_API_KEY"] = sys.stdin.readline().strip()
        slowly(os.environ["LATE_API_KEY"])
        given = sys.stdin.readline().strip()
        sfa_logging.configure(secrets=[given])
        slowly(given)
        print("done", flush=True)
        sys.stdin.readline()
    """
    agent = sandbox.agent(code, set_up=set_up)
    process = sandbox.start(sandbox.python, agent, env={"SERVICE_TOKEN": "first-value"})
    process.stdin.write("second-value\nthird-value\n")
    process.stdin.flush()
    shown = [process.stdout.readline() for _ in range(4)]
    assert shown == ["first-value\n", "second-value\n", "third-value\n", "done\n"]
    process.kill()
    process.communicate()
    assert checkpoints.only().printed.replace(b"between\n", b"") == b"***\n***\n***\ndone\n"


def test_a_secret_printed_before_it_was_known_is_masked_at_the_end(sandbox, checkpoints):
    code = """
        import os
        print("the value is hidden-too-late", flush=True)
        input()
        os.environ["LATE_API_KEY"] = "hidden-too-late"
    """
    process = sandbox.start(sandbox.python, sandbox.agent(code))
    process.stdout.readline()
    wait_until(lambda: checkpoints.only().printed)
    process.communicate("\n")
    assert checkpoints.only().printed == b"the value is ***\n"
    assert b"hidden-too-late" not in checkpoints.only().everything()


@pytest.mark.warns("File too large")
def test_a_log_that_cannot_grow_gives_one_warning_and_loses_no_output(sandbox, checkpoints):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))\n"
    result = sandbox.run("print('line\\n' * 10**6, end='')", set_up=limit + SET_UP)
    assert (result.returncode, len(result.stdout)) == (0, 5_000_000)
    assert result.stderr.count("[sfa] warning") == 1


def test_long_output_is_cut_in_agent_log_only(sandbox, checkpoints):
    result = sandbox.run("for n in range(100_000): print('line', n)")
    section = checkpoints.only().sections["BACKTEST LOG"]
    assert section.startswith("line 0\n")
    assert section.endswith("line 99999\n\n")
    assert "all of it is in artifacts/backtest.log" in section
    assert len(section) < 140_000
    assert checkpoints.only().printed.decode() == result.stdout


def test_a_subagent_with_its_own_tee_is_in_both_logs(sandbox, checkpoints):
    sandbox.agent("print('from the child')", "child.py")
    code = "import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])\nprint('done')"
    assert outcome(sandbox.run(code)) == (0, "from the child\ndone\n", "")
    printed = [each.printed for each in checkpoints.all()]
    assert printed == [b"from the child\ndone\n", b"from the child\n"]


def test_a_reader_that_waits_for_the_exit_first_loses_nothing(sandbox, checkpoints):
    process = sandbox.start(sandbox.python, sandbox.agent("print('x' * 100_000)"))
    assert process.wait(60) == 0
    assert process.communicate() == ("x" * 100_000 + "\n", "")
    assert len(checkpoints.only().printed) == 100_001


def test_the_last_words_of_a_segfault_are_kept(sandbox, checkpoints):
    code = """
        import ctypes, faulthandler, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        ctypes.string_at(0)
    """
    result = sandbox.run(code)
    assert "Fatal Python error" in result.stderr
    assert checkpoints.only().printed.decode() == result.stderr


DAEMON = """
    import os, sys
    print("before", flush=True)
    os.closerange(3, int(sys.argv[1]))
    files = [open(f"file{n}", "w", buffering=1) for n in range(int(sys.argv[2]))]
    nulls = [open(os.devnull, "w") for _ in range(20)]
    for file in files:
        file.write("first\\n")
    os.environ["MY_API_KEY"] = "a-secret-of-the-daemon"
    def go_on():
        for file in files + nulls:
            file.write("second\\n")
            file.flush()
    if not os.fork():
        os._exit(go_on() or 0)
    assert os.wait()[1] == 0
    print("after", os.environ["MY_API_KEY"], flush=True)
    late.append(go_on)
"""
AFTER_US = "import atexit; late = []; atexit.register(lambda: late[0]())\n"


@pytest.mark.warns("closed")
@pytest.mark.parametrize(
    ("set_up", "closed", "opened", "logged"),
    [
        (SET_UP, 256, 10, b"before\nafter ***\n"),
        (WITHOUT_RELAY, 256, 10, b"before\nafter ***\n"),
        (SET_UP, 1024, 600, b"before\n"),
    ],
    ids=["relay", "in-process", "all closed"],
)
def test_a_daemon_that_closes_descriptors_keeps_its_files(
    sandbox, checkpoints, set_up, closed, opened, logged
):
    result = sandbox.run(DAEMON, closed, opened, set_up=AFTER_US + set_up)
    assert "Error" not in result.stderr
    assert outcome(result)[:2] == (0, "before\nafter a-secret-of-the-daemon\n")
    assert ("later output is not kept" in result.stderr) == (closed == 1024)
    contents = {path.read_text() for path in sandbox.work.glob("file*")}
    assert contents == {"first\nsecond\nsecond\n"}
    assert checkpoints.only().printed.startswith(logged)
    assert b"a-secret-of-the-daemon" not in sandbox.stored_bytes()


@pytest.mark.warns("closed")
@both_tees
def test_the_programs_own_null_device_is_not_taken_for_our_copy(sandbox, checkpoints, set_up):
    code = """
        import os
        os.closerange(3, 1024)
        numbers = [os.open(os.devnull, os.O_WRONLY) for _ in range(600)]
        late.append(lambda: open("open", "w").write(str(sum(os.write(n, b"x") for n in numbers))))
    """
    null = subprocess.DEVNULL
    sandbox.run(code, set_up=AFTER_US + set_up, stdout=null, stderr=null)
    assert (sandbox.work / "open").read_text() == "600"


AS_SUBREAPER = "import ctypes; assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0\n"


@pytest.fixture
def container(sandbox):
    command = [require("unshare"), "--map-root-user", "--pid", "--fork", "--kill-child"]
    if sandbox.execute(*command, "true").returncode:
        pytest.skip("this machine allows no namespace")
    return command


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("role", ["first process", "subreaper"])
def test_a_process_that_adopts_orphans_can_wait_for_all_its_children(
    request, sandbox, checkpoints, role
):
    code = """
        import os
        waits = [os.wait, lambda: os.waitpid(-1, 0), lambda: os.wait3(0), lambda: os.wait4(-1, 0)]
        for wait in [*waits, lambda: os.waitid(os.P_ALL, 0, os.WEXITED)]:
            child, seen = os.spawnlp(os.P_NOWAIT, "echo", "echo", "child"), []
            try:
                while True:
                    seen.append(wait()[0])
            except ChildProcessError:
                assert seen == [child]
    """
    before = request.getfixturevalue("container") if role == "first process" else []
    agent = sandbox.agent(code, set_up=SET_UP if before else AS_SUBREAPER + SET_UP)
    assert outcome(sandbox.execute(*before, sandbox.python, agent)) == (0, "child\n" * 5, "")
    assert checkpoints.only().printed == b"child\n" * 5


@pytest.mark.parametrize("init", [[], ["sh", "-c", '"$@"; true', "sh"]], ids=["first", "second"])
def test_a_container_does_not_end_before_a_slow_reader_has_it_all(
    sandbox, checkpoints, container, init
):
    agent = sandbox.agent("print('x' * 99_999)")
    process = sandbox.start(*container, *init, sandbox.python, agent)
    wait_until(lambda: checkpoints.all() and "agent.log" in checkpoints.only().names)
    assert sandbox.line()["exitCode"] == 0
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    assert len(process.communicate()[0]) == 100_000


IN_A_CELL = """
import logging, os, subprocess, sys, sfa_logging
logging.basicConfig(force=True, format="%(message)s")
with sfa_logging.RunCheckpoint() as checkpoint, checkpoint.tee_process_output():
    print("by print")
    logging.warning("by an older handler")
    os.write(1, b"by descriptor\\n")
    subprocess.run(["echo", "by a child"])
print("afterwards")
"""
EACH_ONCE = ["by a child", "by an older handler", "by descriptor", "by print"]


def test_what_a_notebook_cell_prints_is_kept_once(sandbox, checkpoints):
    code = """
        import sys, jupyter_client.manager
        kernel = jupyter_client.manager.KernelManager(transport="ipc")
        kernel.start_kernel()
        client = kernel.client()
        client.start_channels()
        client.wait_for_ready(60)
        client.execute_interactive(sys.argv[1], timeout=60)
        kernel.shutdown_kernel(now=True)
    """
    env = {"PYTEST_CURRENT_TEST": None}  # With that, the kernel watches no descriptor.
    assert "by print\n" in sandbox.run(code, IN_A_CELL, set_up="", env=env).stdout
    assert sorted(checkpoints.only().printed.decode().splitlines()) == EACH_ONCE


@pytest.mark.parametrize("capture", ["fd", "sys", "tee-sys"])
def test_what_a_test_prints_under_pytest_is_kept_once(sandbox, checkpoints, capture):
    sandbox.write("test_it.py", "def test_it():" + IN_A_CELL.replace("\n", "\n    "))
    sandbox.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    result = sandbox.execute(sandbox.python, "-m", "pytest", f"--capture={capture}", "-rP")
    assert result.returncode == 0
    assert "by print\n" in result.stdout.partition("Captured stdout")[2]
    assert sorted(checkpoints.only().printed.decode().splitlines()) == EACH_ONCE
