import gzip
import json
import re
import stat

import pytest

from sfa_logging._base import locks
from sfa_logging._log.archives import list_archives
from tests.support.sandbox import read_jsonl

TINY = {"SFA_LOGGING_MAXSIZEMB": "0.000001"}
WRITER = """
import sys
for number in range(int(sys.argv[2])):
    with sfa_logging.invocation(f"{sys.argv[1]}:{number}") as call:
        call.meta["padding"] = "世" * (number % 7 * 400)
run.suppress()
"""


def everything(sandbox):
    files = [*list_archives(str(sandbox.log)), sandbox.log]
    return [line["inputSummary"] for path in files for line in read_jsonl(path)]


@pytest.mark.parametrize("lock_writes", ["off", "on"])
def test_many_writers_lose_and_repeat_nothing(every_python, lock_writes):
    script = every_python.agent(WRITER)
    env = {
        "SFA_LOGGING_MAXSIZEMB": 0.1,
        "SFA_LOGGING_RETAINCOUNT": 999,
        "SFA_LOGGING_LOCKWRITES": lock_writes,
    }

    writers = [every_python.start(every_python.python, script, n, 200, env=env) for n in range(6)]

    assert [writer.communicate(timeout=120)[0] for writer in writers] == [""] * 6
    assert sorted(everything(every_python)) == sorted(
        f"{n}:{i}" for n in range(6) for i in range(200)
    )
    archives = list(every_python.log.parent.glob("executions-*"))
    assert len(archives) > 10
    assert min(archive.stat().st_size for archive in archives) >= 0.1 * 2**20 - 1


def test_server_adds_one_line_at_most_to_a_log_that_others_have_filled(sandbox):
    code = f"""
        with sfa_logging.invocation("first"): pass
        with open({str(sandbox.log)!r}, "a") as log:
            log.write('{{"inputSummary":"other"' + " " * 2000 + "}}\\n")
        with sfa_logging.invocation("second"): pass
        with sfa_logging.invocation("third"): pass
        run.suppress()
    """
    sandbox.run(code, env={"SFA_LOGGING_MAXSIZEMB": 0.001})

    assert everything(sandbox) == ["first", "other", "second", "third"]
    assert read_jsonl(sandbox.log)[-1]["inputSummary"] == "third"
    assert len(list_archives(str(sandbox.log))) == 1


def test_windows_locks_every_write(sandbox):
    sandbox.run(
        """
        import sys, sfa_logging, portalocker
        handler_class, real = sfa_logging.SFAExecutionHandler, sys.platform
        sys.platform = "win32"
        handler = handler_class(exit_hooks=False, signals=False)
        sys.platform = real
        """,
        set_up="",
    )

    assert sorted(path.name for path in sandbox.log.parent.iterdir()) == [
        "executions.jsonl",
        "executions.jsonl.lock",
    ]


def test_names_order_and_retention_within_one_second(sandbox):
    sandbox.run(WRITER, "a", 30, env={**TINY, "SFA_LOGGING_RETAINCOUNT": 3})

    assert everything(sandbox) == ["a:26", "a:27", "a:28", "a:29"]
    for archive in list_archives(str(sandbox.log)):
        assert re.search(r"[/\\]executions-\d{4}-\d\d-\d\dT\d{6}(_\d{3})?\.jsonl$", archive)


def test_retention_knows_all_three_styles_and_deletes_nothing_else(sandbox):
    oldest_first = [
        "executions.20260220T235959.jsonl",
        "executions-2026-02-21T1200.jsonl",
        "executions-2026-02-21T120001.jsonl",
        "executions-2026-02-21T120001_999.jsonl",
        "executions-2026-02-21T120001_1000.jsonl",
        "executions.20260221T120002.jsonl",
    ]
    others = ["executions-backup.jsonl", "other-2020-01-01T000000.jsonl", "executions.jsonl.1"]
    others += ["executions-2020-01-01T000000.jsonl.gz", "old-executions-2020-01-01T0000.jsonl"]
    sandbox.log.parent.mkdir()
    for name in (*oldest_first, *others, sandbox.log.name):
        (sandbox.log.parent / name).write_text("{}\n")

    sandbox.run("pass", env={**TINY, "SFA_LOGGING_RETAINCOUNT": 3})

    left = {path.name for path in sandbox.log.parent.iterdir()}
    assert [name for name in (*oldest_first, *others) if name in left] == oldest_first[-2:] + others


@pytest.mark.parametrize(
    ("arguments", "variables", "kept"),
    [
        ("maxBytes=0", {}, 3),
        ("maxBytes=1, backupCount=0", {}, 3),
        ("maxBytes=1", {"SFA_LOGGING_RETAINCOUNT": 0}, 1),
    ],
)
def test_what_zero_means(sandbox, arguments, variables, kept):
    for _ in range(3):
        sandbox.run(
            f"import sfa_logging; sfa_logging.SFAExecutionHandler({arguments})",
            set_up="",
            env=variables,
        )

    assert (len(sandbox.lines()), list_archives(str(sandbox.log))) == (kept, [])


@pytest.mark.posix
def test_mode_and_link_survive_rotation(sandbox):
    sandbox.run("pass")
    sandbox.log.chmod(0o664)
    link = sandbox.work / "link.jsonl"
    link.symlink_to(sandbox.log)

    sandbox.run("pass", "new", env={**TINY, "SFA_LOG_FILE": link})

    assert (link.is_symlink(), everything(sandbox)) == (True, ["", "new"])
    assert {stat.S_IMODE(path.stat().st_mode) for path in sandbox.log.parent.iterdir()} == {0o664}


@pytest.mark.warns("holds the lock")
def test_lock_that_is_held_for_ever(every_python):
    every_python.run("pass", "earlier")

    with locks.holding(f"{every_python.log}.lock", 1):
        result = every_python.run(WRITER, "a", 300, env=TINY)

    assert (len(every_python.lines()), result.stderr.count("\n")) == (301, 1)
    assert "another process holds the lock" in result.stderr


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param("os.mkdir(handler.baseFilename + '.lock')", marks=pytest.mark.posix),
        "handler.namer = lambda name: name + '/no/such'",
    ],
)
@pytest.mark.warns("cannot (rotate|lock)")
def test_rotation_that_fails_costs_no_line_and_no_archive(sandbox, fault):
    sandbox.run("pass", "earlier")
    (sandbox.log.parent / "executions-2020-01-01T000000.jsonl").write_text(
        '{"inputSummary":"old"}\n'
    )

    result = sandbox.run(
        f"import os; handler = run.logger.handlers[0]; {fault}", "new",
        env={**TINY, "SFA_LOGGING_RETAINCOUNT": 0},
    )  # fmt: skip

    assert (everything(sandbox), result.stderr.count("\n")) == (["old", "earlier", "new"], 1)


def test_namer_and_rotator_can_compress(sandbox):
    compress = """
import gzip, os, shutil
def rotator(source, destination):
    with open(source, "rb") as plain, gzip.open(destination, "wb") as packed:
        shutil.copyfileobj(plain, packed)
    os.remove(source)
handler = run.logger.handlers[0]
handler.namer, handler.rotator = lambda name: name + ".gz", rotator
"""
    sandbox.run(compress + WRITER, "a", 6, env={**TINY, "SFA_LOGGING_RETAINCOUNT": 2})

    packed = [
        json.loads(gzip.decompress(path.read_bytes())) for path in sandbox.log.parent.glob("*.gz")
    ]
    assert sorted(line["inputSummary"] for line in [*packed, sandbox.line()]) == [
        "a:3",
        "a:4",
        "a:5",
    ]


def test_subclass_hooks_do_the_work(sandbox):
    sandbox.run("pass", "earlier")

    result = sandbox.run(
        """
        import sfa_logging
        class Eager(sfa_logging.SFAExecutionHandler):
            def shouldRollover(self, record): return True
            def doRollover(self): print("rollover"); super().doRollover()
            def format(self, record): raise ValueError
            def handleError(self, record): print("error", record.exitCode)
        Eager()
        """,
        set_up="",
    )

    assert (result.stdout, result.stderr) == ("rollover\nerror 0\n", "")
    assert (sandbox.lines(), everything(sandbox)) == ([], ["earlier"])


def test_rotation_at_exit_where_redis_is_installed(every_python):
    """portalocker imports redis, whose own imports Python refuses once it is shutting down."""
    every_python.write("redis.py", "import concurrent.futures.thread")
    every_python.run("pass")

    result = every_python.run("pass", env=TINY)

    assert (result.stderr, len(list_archives(str(every_python.log)))) == ("", 1)
