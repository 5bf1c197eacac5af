import json
import os
import sys
import tracemalloc
from datetime import date, datetime, timedelta, timezone

import pytest

from sfa_logging import History
from sfa_logging._journal import finder
from sfa_logging._log import search
from sfa_logging._log.entry import DEEPEST_NESTING, LONGEST_LINE
from tests.support.records import append, inputs, line, record

UTC = timezone.utc
DAY = 86_400
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "executions.jsonl"


def named(name, **fields):
    return record(inputSummary=name, **fields)


def test_an_entry_has_the_fields_of_its_line(log):
    meta = {"runId": "b-1", "parentRunId": "a-1", "inputTokens": 7, "costUsd": 0.5}
    written = record("a/b", 1, 3.25, exitCode=4, inputSummary="in", outputSummary="out", meta=meta)
    entry = History(append(log, {**written, "host": "h"})).last()
    assert entry.timestamp == datetime(2026, 2, 21, 12, 0, 3, 250_000, UTC)
    assert (entry.agent, entry.version, entry.exit_code, entry.failed) == ("b", "1.0", 4, True)
    assert (entry.duration_ms, entry.depth, entry.call_chain) == (2250, 1, ["a", "b"])
    assert (entry.input_summary, entry.output_summary) == ("in", "out")
    assert (entry.session_id, entry.meta, entry.record["host"]) == ("session-1", meta, "h")
    assert (entry.run_id, entry.parent_run_id) == ("b-1", "a-1")
    assert (entry.input_tokens, entry.output_tokens, entry.cost) == (7, None, 0.5)


def test_no_log_is_no_history_and_asking_creates_nothing(sandbox, home):
    code = """
        history = sfa_logging.History()
        print(history.last(), list(history.find()), history.tree("x"), history.path)
    """
    result = sandbox.run(code, set_up="import sfa_logging\n")
    assert (result.stdout, result.stderr) == (f"None [] [] {sandbox.log}\n", "")
    assert not sandbox.log.parent.exists()
    assert not list(home.iterdir())


def test_an_agent_reads_the_log_that_its_handler_writes(sandbox):
    code = """
        sfa_logging.SFAExecutionHandler("own.jsonl")
        earlier = sfa_logging.History().last(agent="agent", failed=False)
        print(earlier and earlier.output_summary)
        sfa_logging.current_run().set_output("42")
    """
    options = {"set_up": "import sfa_logging\n", "env": {"SFA_LOG_FILE": None}}
    assert [sandbox.run(code, **options).stdout for _ in range(2)] == ["None\n", "42\n"]


def test_a_recorded_run_is_loaded_by_the_id_in_its_line(sandbox):
    sandbox.run("with run.node('plan'): pass", env={"SFA_LOGGING_RECORD": 1})
    history = History(sandbox.log)
    assert [node.name for node in history.load(history.last().run_id).nodes] == ["plan"]
    with pytest.raises(LookupError, match="no recorded run matches"):
        history.load("other")


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({}, "dcba"),
        ({"limit": 2}, "dc"),
        ({"limit": 0}, ""),
        ({"agent": "writer"}, "cb"),
        ({"agent": "write"}, ""),
        ({"session": "s"}, "a"),
        ({"failed": True}, "b"),
        ({"failed": False}, "dca"),
        ({"agent": "writer", "failed": False}, "c"),
        ({"text": "TIMED out"}, "b"),
        ({"text": "éclair"}, "d"),
        ({"text": "exitCode"}, ""),
        ({"since": "2026-02-23"}, "dc"),
        ({"until": date(2026, 2, 22)}, "ba"),
        ({"since": "2026-02-22", "until": "2026-02-22"}, "b"),
        ({"since": datetime(2026, 2, 22, 12, tzinfo=UTC)}, "dcb"),
        ({"until": "2026-02-22T13:00:00+01:00"}, "ba"),
        ({"until": "2026-02-22T11:59:59.999Z"}, "a"),
    ],
)
def test_find_gives_the_runs_that_meet_every_condition(log, conditions, expected):
    append(
        log,
        named("a", end=0, sessionId="s", meta={"agent": "writer", "exitCode": 7}),
        named("b", end=DAY, agent="writer", exitCode=2, outputSummary="Timed Out"),
        named("c", end=2 * DAY, agent="writer", meta={"sessionId": "s"}),
        named("d", end=3 * DAY, meta={"files": ["ÉCLAIR.txt"]}),
    )
    assert "".join(inputs(History(log).find(**conditions))) == expected


def test_a_duration_counts_back_from_now(log):
    now = datetime.now(UTC)
    append(log, *(named(f"{n}", timestamp=str(now - timedelta(hours=n))) for n in (30, 3, 1)))
    history = History(log)
    assert inputs(history.find(since="2h")) == ["1"]
    assert inputs(history.find(since=timedelta(days=1), until="2h")) == ["3"]


def test_a_wrong_argument_raises_before_any_reading(log):
    with pytest.raises(ValueError, match="'soon' is not a duration"):
        History(log).find(since="soon")
    with pytest.raises(ValueError, match="limit"):
        History(log).find(limit=-1)


def test_archives_of_all_three_writers_are_read_newest_first(log):
    stamps = ["-2026-02-21T1100", ".20260221T113000", "-2026-02-21T120000"]
    stamps.append("-2026-02-21T120000_001")
    for stamp in stamps:
        append(log.with_name(f"executions{stamp}.jsonl"), named(stamp))
    append(log.with_name("executions-copy.jsonl"), named("stranger"))
    assert inputs(History(log).find()) == stamps[::-1]
    assert inputs(History(append(log, named("live"))).find()) == ["live", *stamps[::-1]]


@posix
def test_archives_are_found_beside_the_file_that_a_link_leads_to(log, tmp_path):
    append(log, named("live"))
    append(log.with_name("executions-2026-02-21T120000.jsonl"), named("old"))
    (tmp_path / "link.jsonl").symlink_to(log)
    assert inputs(History(tmp_path / "link.jsonl").find()) == ["live", "old"]


@posix
def test_a_pipe_or_device_has_no_history_and_never_blocks(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", "/dev/null", "/dev/stderr"):
        assert History(path).last() is None


def test_a_recent_run_is_found_without_reading_the_rest(log):
    append(log, b"broken\n" * 100_000, named("old"), named("new"))
    history = History(log)
    assert inputs(history.find(limit=2)) == ["new", "old"]
    assert history.skipped_lines == 0
    assert len(list(history.find())) == 2
    assert history.skipped_lines == 100_000


@posix
def test_a_rotation_between_opening_and_listing_hides_and_repeats_nothing(log, monkeypatch):
    append(log.with_name("executions-2026-02-21T110000.jsonl"), named("old"))
    append(log, named("live"))
    listing = search.archives_before

    def rotate_twice_first(*arguments):
        for stamp in ("120000", "120001"):
            log.rename(log.with_name(f"executions-2026-02-21T{stamp}.jsonl"))
            append(log, named("later"))
        return listing(*arguments)

    monkeypatch.setattr(search, "archives_before", rotate_twice_first)
    assert inputs(History(log).find()) == ["live", "old"]


def test_each_query_is_whole_while_others_append_and_rotate(sandbox):
    code = """
        import sys
        for number in range(600):
            with sfa_logging.invocation(number, agent=sys.argv[1]):
                pass
    """
    limits = {"SFA_LOGGING_MAXSIZEMB": 0.01, "SFA_LOGGING_RETAINCOUNT": 1000}
    script = sandbox.agent(code)
    writers = [sandbox.start(sandbox.python, script, name, env=limits) for name in "ab"]
    history, seen, is_last = History(sandbox.log), 0, False
    while not is_last:
        is_last = all(writer.poll() is not None for writer in writers)
        numbers = [int(number) for number in inputs(history.find(agent="a"))]
        assert numbers == list(range(len(numbers)))[::-1]
        assert len(numbers) >= seen
        seen = len(numbers)
    assert seen == 600
    assert len(list(sandbox.log.parent.glob("executions-*"))) > 10


CLEAN = [named("a é"), named("b", exitCode=3, agent="x/y"), named("c")]
AS_OTHERS_LEAVE_IT = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order marks": lambda text: "\ufeff" + text.replace("\n", "\n\ufeff", 1),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n\n"),
    "no last line feed": str.rstrip,
    "spaces": lambda text: text.replace('":', '" : '),
    "raw UTF-8": lambda text: text.replace("\\u00e9", "é"),
    "escapes": lambda text: text.replace("/", "\\/").replace("x", "\\u0078"),
    "decimal points": lambda text: text.replace('Code":3', 'Code":3.0').replace(":0,", ":0.0,"),
    "numbers as text": lambda text: text.replace('Code":3', 'Code":"3"').replace(":0,", ':"0",'),
    "whole seconds": lambda text: text.replace(".000Z", "Z"),
    "nanoseconds": lambda text: text.replace(".000Z", ".000000000Z"),
    "another zone": lambda text: text.replace("21T12:00:01.000Z", "22 01:30:01+13:30"),
}


@pytest.mark.parametrize("change", AS_OTHERS_LEAVE_IT.values(), ids=AS_OTHERS_LEAVE_IT)
def test_a_log_as_others_leave_it_gives_the_same_answers(log, change):
    history = History(append(log, change(b"".join(map(line, CLEAN)).decode()).encode()))
    assert inputs(history.find(agent="x/y")) == inputs(history.find(failed=True)) == ["b"]
    assert inputs(history.find(text="A É")) == ["a é"]
    moment = "2026-02-21T12:00:01Z"
    assert inputs(history.find(since=moment, until=moment)) == ["c", "b", "a é"]
    assert history.skipped_lines == 0


def test_odd_characters_and_numbers_stay_usable(log):
    raw = line(named("a\u2028b\ud83d", meta={"x": float("nan")})).replace(
        b"\\u2028", b"\xe2\x80\xa8"
    )
    entry = History(append(log, raw.replace(b'"x"', b'"huge":1e999,"x"'))).last()
    assert entry.input_summary == "a\u2028b\ufffd"
    assert entry.meta == {"huge": None, "x": None}


def test_only_time_agent_and_exit_code_are_required(log):
    least = {"timestamp": "2026-02-21T12:00:00Z", "agent": "a", "exitCode": 0, "meta": None}
    entry = History(append(log, least)).last()
    assert (entry.version, entry.call_chain, entry.session_id) == ("unknown", ["a"], "")
    assert (entry.duration_ms, entry.output_summary, entry.meta) == (0, "", {})


def nested(levels):
    """Return a line that nests so many levels, its own object included."""
    return line(named("deep"))[:-2] + b',"x":' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}\n"


BROKEN = {
    "torn": line(named("x"))[:-30] + b"\n",
    "two on one line": line(named("x"))[:-1] + line(named("x")),
    "not an object": b"[1,2]\n",
    "not a run": b'{"level":"info"}\n',
    "not UTF-8": line(named("x")).replace(b'"x"', b'"\xe9"'),
    "time": line(named("x", timestamp="02/03/2026")),
    "time beyond the calendar": line(named("x", timestamp="9999-12-31T23:59:59-10:00")),
    "exit code": line(named("x", exitCode="n/a")),
    "true for an exit code": line(named("x", exitCode=True)),
    "huge duration": line(named("x", durationMs=10**400)),
    "chain": line(named("x", callChain=[1])),
    "long chain": line(named("x", callChain=["a"] * 1001)),
    "deep": nested(DEEPEST_NESTING + 1),
    "very deep": nested(200_000),
    "long": line(named("x" * LONGEST_LINE)),
}


@pytest.mark.parametrize("broken", BROKEN.values(), ids=BROKEN)
def test_a_broken_line_is_skipped_and_counted(log, broken):
    history = History(append(log, named("before"), broken, named("after")))
    assert inputs(history.find()) == ["after", "before"]
    assert history.skipped_lines == 1


def test_lines_at_the_limits_are_read(log):
    padding = "x" * (LONGEST_LINE - len(line(named(""))) + 1)
    history = History(append(log, nested(DEEPEST_NESTING), named(padding)))
    assert inputs(history.find()) == [padding, "deep"]
    json.dumps(history.last(text="deep").record)


def test_a_huge_line_is_not_loaded(log):
    history = History(
        append(log, named("before"), b"x" * 30 * LONGEST_LINE + b"\n", named("after"))
    )
    tracemalloc.start()
    found = inputs(history.find())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found, history.skipped_lines) == (["after", "before"], 1)
    assert peak < 2 * LONGEST_LINE


@pytest.mark.parametrize("most_kept", [2, 2000])
def test_a_session_is_named_by_its_id_a_unique_prefix_or_last(log, monkeypatch, most_kept):
    monkeypatch.setattr(finder, "_MOST_KEPT", most_kept)
    ids = ["build-1", "nightly", *["build-12"] * 3, *["build-13"] * 3]
    history = History(append(log, *(record(sessionId=each) for each in ids)))
    references = ["n", "build-1", "build-12", "last"]
    expected = ["nightly", "build-1", "build-12", "build-13"]
    assert list(map(history.resolve_session, references)) == expected
    with pytest.raises(LookupError, match="more than one session: build-1"):
        history.resolve_session("build")
    with pytest.raises(LookupError, match="no session matches 'x'"):
        history.resolve_session("x")
