"""The same outcomes on each platform, and with each release of portalocker."""

import errno
import os
import time

import pytest

from sfa_logging._base import locks

HOLDER = """
import sys
from sfa_logging._base import locks
with locks.holding(sys.argv[1], 1):
    print("held", flush=True)
    sys.stdin.readline()
print("released", flush=True)
sys.stdin.readline()
"""
PROBER = """
import sys
from sfa_logging._base import locks
print("ready", flush=True)
sys.stdin.readline()
print(sum(locks.is_held(sys.argv[1]) for _ in range(500)))
"""


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "file.lock")


@pytest.fixture
def holder(sandbox, path):
    process = sandbox.start(sandbox.python, "-c", HOLDER, path)
    assert process.stdout.readline() == "held\n"
    return process


def test_lock_of_another_process_is_waited_for(holder, path):
    started = time.monotonic()

    with pytest.raises(TimeoutError, match="another process holds the lock"):
        locks.take(path, 0.1)

    assert time.monotonic() - started >= 0.09
    assert locks.is_held(path)


def test_lock_is_free_once_released(holder, path):
    print(file=holder.stdin, flush=True)

    assert (holder.stdout.readline(), locks.is_held(path)) == ("released\n", False)


def test_lock_is_free_once_its_holder_is_killed(holder, path):
    holder.kill()

    with locks.holding(path, 30):
        assert locks.is_held(path)
    assert not locks.is_held(path)


def test_readers_do_not_take_each_other_for_a_writer(sandbox, path):
    locks.release(locks.take(path, 1))
    readers = [sandbox.start(sandbox.python, "-c", PROBER, path) for _ in range(3)]
    for reader in readers:
        reader.stdout.readline()

    for reader in readers:
        print(file=reader.stdin, flush=True)

    assert [reader.stdout.readline() for reader in readers] == ["0\n"] * 3


def test_looking_creates_nothing(path):
    assert (locks.is_held(path), os.path.exists(path)) == (False, False)


def test_file_system_without_locks_is_not_waited_for(sandbox, path):
    pytest.importorskip("fcntl")
    code = f"""
        import fcntl
        def flock(*arguments): raise OSError({errno.ENOLCK}, "No locks available")
        fcntl.flock = flock
        from sfa_logging._base import locks
        try:
            locks.take({path!r}, 1000)
        except OSError as error:
            print(error)
        print(locks.is_held({path!r}))
    """

    result = sandbox.run(code, set_up="")

    assert result.stdout == f"locking failed: [Errno {errno.ENOLCK}] No locks available\nTrue\n"
