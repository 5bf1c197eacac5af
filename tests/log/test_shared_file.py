"""No fault of the shared file changes the program or costs an earlier record."""

import os
import stat

import pytest

from tests.support.sandbox import IS_WINDOWS, limit_file_size, read_jsonl

AGENT = "print('answer'); run.set_output('mine'); exit(3)"


def assert_unharmed(result, warnings):
    assert (result.returncode, result.stdout) == (3, "answer\n")
    assert [line[:14] for line in result.stderr.splitlines()] == ["[sfa] warning:"] * warnings


@pytest.mark.posix
def test_what_is_created_is_private(sandbox):
    log = sandbox.root / "a" / "b" / "log.jsonl"

    sandbox.run("pass", env={"SFA_LOG_FILE": log}, umask=0)

    modes = [stat.S_IMODE(path.stat().st_mode) for path in (log, log.parent, log.parent.parent)]
    assert modes == [0o600, 0o700, 0o700]


@pytest.mark.parametrize("tail", [b'{"agent":"caf\xc3', b'{"saved":"without a line feed"}'])
def test_record_after_a_half_written_line_gets_its_own(sandbox, tail):
    sandbox.log.parent.mkdir()
    sandbox.log.write_bytes(b"{}\n" + tail)

    assert_unharmed(sandbox.run(AGENT), warnings=0)

    first, torn, ours, end = sandbox.log.read_bytes().split(b"\n")
    assert (first, torn, end) == (b"{}", tail, b"")
    assert b'"outputSummary":"mine"' in ours


def test_server_notices_half_a_line_that_came_between_two_of_its_own(sandbox):
    sandbox.run(f"""
        with sfa_logging.invocation("first"): pass
        with open({str(sandbox.log)!r}, "ab") as log:
            log.write(b"half")
        with sfa_logging.invocation("second"): pass
    """)

    first, half, second, _main = sandbox.log.read_bytes().splitlines()
    assert (b"first" in first, half, b"second" in second) == (True, b"half", True)


@pytest.mark.parametrize("record", ["0", "1"])
@pytest.mark.parametrize(
    "place", ["folder", "file/below.jsonl", pytest.param("loop", marks=pytest.mark.posix)]
)
@pytest.mark.warns("cannot (write|lock)" if IS_WINDOWS else "cannot write")
def test_path_that_cannot_be_written(sandbox, place, record):
    (sandbox.work / "folder").mkdir()
    (sandbox.work / "file").touch()
    (sandbox.work / "loop").symlink_to("loop")
    many = "for _ in range(3):\n    with sfa_logging.invocation(): pass\n"

    result = sandbox.run(many + AGENT, env={"SFA_LOG_FILE": place, "SFA_LOGGING_RECORD": record})

    assert_unharmed(result, warnings=1)


@pytest.mark.warns("Permission denied")
@pytest.mark.posix
def test_read_only_folder(sandbox):
    sandbox.log.parent.mkdir(mode=0o500)
    as_nobody = "import os\nif os.geteuid() == 0: os.seteuid(65534)\n"

    assert_unharmed(sandbox.run(as_nobody + AGENT), warnings=1)


@pytest.mark.warns("File too large")
@pytest.mark.posix
def test_full_disk_keeps_earlier_records(sandbox):
    sandbox.run("run.set_output('earlier')")
    limit = sandbox.log.stat().st_size + 40
    fill = limit_file_size(limit)

    assert_unharmed(sandbox.run(fill + AGENT), warnings=1)
    sandbox.run("run.set_output('later')")

    earlier, torn, later = sandbox.log.read_text().splitlines()
    assert ('"earlier"' in earlier, len(torn), '"later"' in later) == (True, 40, True)


@pytest.mark.parametrize(
    "breakage",
    [
        "sys.stderr.close()",
        "sys.stderr = None",
        "os.close(2)",
        "r, w = os.pipe(); os.dup2(w, 2); os.close(r)",
    ],
)
def test_warning_with_nowhere_to_go(sandbox, breakage):
    result = sandbox.run(f"import os, sys\n{breakage}\n{AGENT}", env={"SFA_LOG_FILE": "."})

    assert_unharmed(result, warnings=0)


def test_log_and_its_folder_deleted_mid_run(sandbox):
    sandbox.run(f"""
        import shutil
        with sfa_logging.invocation():
            run.set_output("after")
        shutil.rmtree({str(sandbox.log.parent)!r})
    """)

    assert sandbox.line()["outputSummary"] == "after"


@pytest.mark.parametrize("is_link", [False, True])
@pytest.mark.posix
def test_redirected_stderr_is_written_to_but_never_rotated(sandbox, is_link):
    (sandbox.work / "link").symlink_to("/dev/stderr")
    env = {"SFA_LOG_FILE": "link" if is_link else "/dev/stderr", "SFA_LOGGING_MAXSIZEMB": 1e-6}

    with open(sandbox.root / "stderr", "w") as stderr:
        sandbox.run("import sys; print('{}', file=sys.stderr)", env=env, stderr=stderr)
        os.write(stderr.fileno(), b"[]\n")

    before, ours, after = read_jsonl(sandbox.root / "stderr")
    assert (before, ours["agent"], after) == ({}, "agent", [])


@pytest.mark.parametrize(("reader", "warnings"), [("none", 1), ("stuck", 1), ("ready", 0)])
@pytest.mark.warns("cannot write")
@pytest.mark.posix
def test_pipe_never_blocks_exit(sandbox, reader, warnings):
    pipe = sandbox.work / "pipe"
    os.mkfifo(pipe)
    descriptor = os.open(os.devnull if reader == "none" else pipe, os.O_RDWR | os.O_NONBLOCK)
    if reader == "stuck":
        os.write(descriptor, bytes(2**20))

    assert_unharmed(sandbox.run(AGENT, env={"SFA_LOG_FILE": pipe}), warnings)

    assert (b'"mine"' in os.read(descriptor, 2**20)) == (reader == "ready")
    assert stat.S_ISFIFO(pipe.stat().st_mode)
    os.close(descriptor)


@pytest.mark.posix
def test_stream_gets_the_line_where_eventlet_has_taken_poll_away(sandbox):
    result = sandbox.run("import select; del select.poll", env={"SFA_LOG_FILE": "/dev/stdout"})

    assert '"exitCode":0' in result.stdout


@pytest.mark.posix
def test_pipe_gets_the_line_of_a_program_with_many_open_files(sandbox):
    pipe = sandbox.work / "pipe"
    os.mkfifo(pipe)
    descriptor = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
    code = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (2000, 2000))
        held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
        with sfa_logging.invocation("busy"): pass
    """

    sandbox.run(code, env={"SFA_LOG_FILE": pipe})

    assert b'"busy"' in os.read(descriptor, 2**20)
    os.close(descriptor)
