import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sfa_logging import History, current_run
from sfa_logging._journal import file as journal
from sfa_logging._journal.file import JournalError
from sfa_logging.testing import capture_runs
from tests.support.records import load_run
from tests.support.sandbox import ROOT, read_jsonl

SAMPLE = next((ROOT / "tests/samples/1/runs").glob("parent-*.jsonl")).read_bytes()
LINES = SAMPLE.splitlines(keepends=True)
reusing_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def load(folder, content):
    path = folder / "journal.jsonl"
    path.write_bytes(content)
    return load_run(str(path))


def digest(run):
    spans = [(span.name, span.status, span.input, span.output) for span in run.walk()]
    return run.status, run.cost, run.input, run.output, spans


def test_journal_as_an_editor_leaves_it(tmp_path):
    saved = b"\xef\xbb\xbf" + SAMPLE.replace(b"\n", b"\r\n\r\n").rstrip()

    assert digest(load(tmp_path, saved)) == digest(load(tmp_path, SAMPLE))
    assert load(tmp_path, saved).journal.skipped_lines == 0


@reusing_folder
@given(st.integers(len(LINES[0]), len(SAMPLE) - 2))
def test_any_beginning_of_a_journal_is_a_killed_run(tmp_path, length):
    run = load(tmp_path, SAMPLE[:length])

    whole = [json.loads(line) for line in LINES[: SAMPLE[: length + 1].count(b"\n")]]
    ended = {event["span"] for event in whole if event["type"] == "span.end"}
    started = {event["span"] for event in whole if event["type"] == "span.start"}
    assert run.status == "killed"
    assert {span.id for span in run.walk() if span.status == "unfinished"} == started - ended


ODD_VALUES = [None, True, -1, 1e999, "text", [], [None], {}, {"message": 1}, 10**400]


@pytest.mark.parametrize("odd", ODD_VALUES, ids=range(len(ODD_VALUES)))
def test_any_damage_to_one_event_leaves_a_usable_run(tmp_path, odd):
    for index, line in enumerate(LINES[1:], 1):
        for key in json.loads(line).keys() - {"v"}:
            event = json.dumps({**json.loads(line), key: odd}).encode()

            run = load(tmp_path, b"".join([*LINES[:index], event, b"\n", *LINES[index + 1 :]]))

            assert len(list(run.walk())) >= SAMPLE.count(b'"span.start"') - 1
            assert all(scope.duration_ms >= 0 for scope in (run, *run.walk()))
            json.dumps(run.usage.as_meta(), allow_nan=False)


def test_unknown_events_are_passed_over_and_broken_lines_counted(tmp_path):
    extra = b'{"v":1,"type":"new.kind","time":1}\nnot json\n' + b"[" * 100_000 + b"\n"

    run = load(tmp_path, LINES[0] + extra + b"".join(LINES[1:]))

    assert (run.status, run.journal.skipped_lines) == ("failed", 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "start of a run"), (SAMPLE.replace(b'"v":1', b'"v":3'), "newer sfa-logging")],
    ids=["empty", "newer"],
)
def test_what_cannot_be_read_says_why(tmp_path, content, cause):
    with pytest.raises(JournalError, match=cause):
        load(tmp_path, content)


def test_two_journals_in_one_file_are_not_mixed(tmp_path):
    with pytest.raises(JournalError, match="two runs"):
        load(tmp_path, SAMPLE + SAMPLE.replace(b"parent-", b"other-"))


def test_what_could_not_be_written_again_is_bounded_as_it_is_read(tmp_path):
    deep = b"[" * 400 + b"]" * 400
    event = b'{"v":1,"type":"run.output","time":1,"output":[1e999,NaN,0.5,%s]}' % deep

    output = load(tmp_path, SAMPLE + event).output

    assert json.dumps(output).replace("[", "").startswith('null, null, 0.5, "nested too deeply]')


def test_an_attribute_of_the_wrong_type_makes_a_broken_line(tmp_path):
    run = load(tmp_path, SAMPLE.replace(b'"statusCode":200', b'"statusCode":"200"', 1))

    assert run.journal.skipped_lines == 1


@pytest.mark.parametrize("odd", [rb"\u0000", rb"\ud800"])
def test_a_run_id_that_no_file_can_have_makes_a_broken_line(tmp_path, odd):
    with pytest.raises(JournalError, match="start of a run"):
        load(tmp_path, SAMPLE.replace(b'"runId":"', b'"runId":"' + odd, 1))


def test_payload_past_the_limit_is_noted_and_not_stored(monkeypatch):
    monkeypatch.setattr(journal, "LARGEST_EVENT", 2**20)

    with capture_runs(record=True) as captured, current_run().tool("t", "x" * 2**20) as tool:
        tool.set_output("small")

    (tool,) = captured.history.load("last").tool_calls
    assert (tool.input, tool.output) == ("[not stored: over 1 MB]", "small")


def test_deeply_nested_spans(sandbox):
    sandbox.run(
        """
        import contextlib
        with contextlib.ExitStack() as stack:
            for level in range(3000):
                stack.enter_context(run.node(f"level {level}"))
            with run.llm("m") as call:
                call.set_output("", cost=1)
        """,
        env={"SFA_LOGGING_RESULTDIR": "results"},
    )

    assert History(sandbox.log).load("last").nodes[0].cost == 1
    assert "[level 3001] llm m" in sandbox.cli("show").stdout


@pytest.mark.parametrize(
    ("name", "stem"), [("../up/\nx", "__up__x"), ("世界", "__"), (None, "exec")]
)
def test_run_id_is_a_safe_file_name(sandbox, name, stem):
    code = f"import sfa_logging; sfa_logging.configure(agent={name!r}, record=True)"

    sandbox.execute(sandbox.python, "-c", code + "; sfa_logging.current_run().set_agent('later')")

    (path,) = sandbox.journals()
    assert path.stem == sandbox.line()["meta"]["runId"]
    assert path.stem.rpartition("-")[0] == stem
    assert History(sandbox.log).load("last").agent == "later"


@pytest.mark.posix
def test_forked_child_neither_writes_to_the_journal_nor_keeps_it_alive(sandbox):
    process = sandbox.start(
        sandbox.python,
        sandbox.agent("""
            import os, sys
            if os.fork() == 0:
                with run.node("in the child"):
                    print("forked", flush=True)
                    sys.stdin.read()
            else:
                os.kill(os.getpid(), 9)
        """),
        env={"SFA_LOGGING_RECORD": "1"},
    )
    process.stdout.readline()
    process.wait()

    assert History(sandbox.log).load("last").status == "killed"
    assert [event["type"] for event in read_jsonl(sandbox.journals()[0])] == ["run.start"]
