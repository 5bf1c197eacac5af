"""`sfa-log grep`, and the sieve that spares it most of the parsing."""

import json
import re
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sfa_logging._history import grep_sieve
from sfa_logging._history.grep import TextSearch, compile_pattern, search_runs
from sfa_logging._history.grep_sieve import ByteSieve
from sfa_logging._journal.finder import RunFinder
from sfa_logging._log.byte_search import quickest_search
from sfa_logging._log.query import Query
from tests.support.coder import run_coder, uses, writes
from tests.support.terminals import Terminal, needs_terminals

RECORD = {"SFA_LOGGING_RECORD": 1}
BUSY_AGENT = r"""
import json
run.set_input("a trip for Ana")
messages = [{"role": "system", "content": "You plan trips."}]
messages.append({"role": "user", "content": "Plan it"})
for turn in range(3):
    with run.llm("m", {"messages": messages}) as call:
        call.set_output(f"Thought {turn}", cost=0)
    messages.append({"role": "assistant", "content": f"Thought {turn}"})
    with run.tool("lookup", {"path": r"C:\Users\ana", "turn": turn}) as tool:
        tool.set_output(json.dumps({"city": "Zürich", "note": 'say "hi"\nand wave'}))
try:
    with run.tool("book", {"hotel": "Seeblick"}):
        raise TimeoutError("no answer from Seeblick")
except TimeoutError:
    run.error("giving up on Seeblick")
run.info("Seeblick was dear anyway")
print("\x1b[32mall\x1b[0m done")
open("itinerary" + ".md", "w").write("Day 1")
"""
POOL_AGENT = """
import multiprocessing, sys
def work(topic):
    with sfa_logging.current_run().llm("m", topic) as call:
        call.set_output("", cost=0)
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map(work, [f"a heron, seen by {sys.argv[1]}"])
    sys.exit(sys.argv[1] == "Ana")
"""


def found(sandbox, pattern, *, is_literal=False, ignore_case=False, **options):
    compiled = compile_pattern(pattern, is_literal=is_literal, ignore_case=ignore_case)
    hits = search_runs(RunFinder(str(sandbox.log)), TextSearch(compiled, **options), Query())
    return [(hit.text.call, hit.text.kind.value, hit.line) for hit in hits]


def rows(sandbox, *arguments):
    result = sandbox.cli("grep", "--json", *arguments)
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_every_kind_of_text_is_found_once_as_a_person_reads_it(sandbox):
    subprocess.run(["git", "init", "-q", sandbox.work], check=True)
    sandbox.run(BUSY_AGENT, env={**RECORD, "SFA_LOGGING_CAPTUREOUTPUT": 1})

    assert found(sandbox, "for Ana") == [(0, "input", "a trip for Ana")]
    assert found(sandbox, "plan", ignore_case=True) == [
        (1, "system prompt", "You plan trips."),
        (1, "prompt", "Plan it"),
    ]
    assert found(sandbox, r"^Thought [12]$") == [
        (2, "reply", "Thought 1"),
        (3, "reply", "Thought 2"),
    ]
    assert found(sandbox, r"C:\Users", is_literal=True) == [
        (1, "tool arguments", r"path: C:\Users\ana")
    ]
    assert found(sandbox, "ZÜRICH", ignore_case=True) == [(1, "tool result", "city: Zürich")]
    assert found(sandbox, '^say "hi"$') == [(1, "tool result", 'say "hi"')]
    assert [kind for _, kind, _ in found(sandbox, '"city": ')] == ["tool result"]
    assert found(sandbox, "all done") == [(3, "output", "all done")]
    assert found(sandbox, r"itinerary\.md") == [(3, "changed path", "itinerary.md")]
    assert found(sandbox, "costUsd|span.start") == []

    def kinds(**options):
        return [kind for _, kind, _ in found(sandbox, "Seeblick", **options)]

    assert kinds() == ["tool arguments", "error", "log", "log"]
    assert kinds(only_errors=True) == ["tool arguments", "error", "log"]
    assert kinds(tool="") == kinds(tool="book") == ["tool arguments", "error"]
    assert kinds(tool="lookup") == []


def test_a_filter_that_chooses_a_run_chooses_its_workers(sandbox):
    for name in ("Ben", "Ana"):
        sandbox.run(POOL_AGENT, name, env=RECORD)
    sandbox.cli("label", "last", "odd")

    assert len(rows(sandbox, "heron")) == 2
    for chosen in ("--label=odd", "--failed", "--grep=Ana"):
        assert [row["text"] for row in rows(sandbox, "heron", chosen)] == ["a heron, seen by Ana"]


def test_the_command_names_run_call_and_line_and_has_the_status_of_grep(sandbox, server):
    finds = uses("run_python", code="print('x' * 500, 'NEED' + 'LE'); print('NEED' + 'LES')")
    first = run_coder(sandbox, server, writes(1), finds, writes(2), "Done")
    second = run_coder(sandbox, server, "A NEEDLE at once")
    sandbox.run(f"run.meta['replayOf'] = {first!r}; run.info('NEEDLE')", env=RECORD)

    result = sandbox.cli("grep", "NEEDLE")

    assert (result.returncode, result.stdout.splitlines()) == (
        0,
        [
            f"{second}  call 1  reply: A NEEDLE at once",
            f"{first}  call 2  tool result (run_python): ...{'x' * 49} NEEDLE  (and 1 more line)",
        ],
    )
    (row,) = rows(sandbox, "-i", "needle", "-n", "1")
    assert [row[key] for key in ("runId", "agent", "call", "where")] == [
        second,
        "coder",
        1,
        "reply",
    ]
    for narrowed in (["--tool", "NEEDLE"], ["NEEDLE", "--session", first]):
        assert [row["runId"] for row in rows(sandbox, *narrowed)] == [first]
    for missing in (["needle"], ["NEEDLE", "--agent", "other"], ["NEEDLE", "--failed"]):
        assert sandbox.cli("grep", *missing).returncode == 1
    invalid = sandbox.cli("grep", "print(")
    assert (invalid.returncode, "-F takes it as plain text" in invalid.stderr) == (2, True)

    sandbox.cli("pack", first, "-o", "run.pack.jsonl")
    (sandbox.log.parent / "runs" / f"{first}.jsonl").unlink()
    assert [row["call"] for row in rows(sandbox, "NEEDLE", "--session", "run.pack.jsonl")] == [2]


def test_requests_names_the_run_call_and_line_and_sees_tool_spans(sandbox):
    sandbox.run(BUSY_AGENT, env=RECORD)
    run_id = sandbox.line()["meta"]["runId"]

    for text, row in [("zürich", "2  city: Zürich"), ("c:\\users", "1  path: C:\\Users\\ana")]:
        _, found_row = sandbox.cli("requests", "--grep", text).stdout.splitlines()
        assert re.fullmatch(rf"req-\S+ +{run_id} +{re.escape(row)}", found_row)
    assert sandbox.cli("requests", "--grep", "dear anyway").stdout == ""


@needs_terminals
def test_a_terminal_gets_colour_but_no_code_from_the_run(sandbox):
    sandbox.run(r"run.info('a needle\x1bc')", env=RECORD)

    terminal = Terminal(sandbox, sandbox.python, "-m", "sfa_logging", "grep", "needle")
    terminal.process.wait()

    assert "\x1b[1;31mneedle\x1b[0m\\x1bc" in terminal.output


@pytest.mark.parametrize(
    "say", ["run.info(text)", "print(text)", "run.set_output(json.dumps({'said': text}))"]
)
def test_a_word_is_found_with_colour_codes_inside_it(sandbox, say):
    text = "Conn\x1b[01;31m\x1b[Kect\x1b[m\x1b[KionError"
    env = {**RECORD, "SFA_LOGGING_CAPTUREOUTPUT": 1}
    sandbox.run(f"import json; text = {text!r}; {say}", env=env)

    assert len(found(sandbox, "ConnectionError")) == 1
    assert len(found(sandbox, "connectionerror", ignore_case=True)) == 1


def test_journals_without_the_word_are_not_parsed(sandbox, monkeypatch):
    for word in ("hay", "needle"):
        sandbox.run(f"run.info({word!r})", env=RECORD)
    loaded = []
    load = RunFinder.load
    monkeypatch.setattr(RunFinder, "load", lambda *given: loaded.append(given[1]) or load(*given))

    assert found(sandbox, r"\b(needle|thimble)s?") == [(0, "log", "needle")]
    assert loaded == [sandbox.lines()[1]["meta"]["runId"]]


LETTERS = 'abK1_ "\\/<\nüÜ\u0131\u0130\u017f\u03c3\u03c2😀字'
PATTERNS = ["{0}", "{0}|zzz", "(zzz|{0})+", "(zzz)?{0}", "{0}(?!zzz)z*", "(?i:{0})", "[^z]?{0}"]


@settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    max_examples=300,
)
@given(st.text(LETTERS, min_size=1, max_size=6), st.sampled_from(PATTERNS), st.data())
def test_the_sieve_never_holds_back_a_file_with_a_match(tmp_path, text, shape, data):
    sought = data.draw(st.sampled_from([text, text.upper(), text.lower()]))
    flags = data.draw(st.sampled_from([0, re.IGNORECASE]))
    pattern = re.compile(shape.format(re.escape(sought)), flags)
    inner = json.dumps(text).replace("/", "\\/").replace("<", "\\u003c").replace("fc", "FC")
    spellings = [text] if set(text) & set("\u0131\u0130\u017f") else [text, inner]
    path = tmp_path / "journal"
    stored = json.dumps(data.draw(st.sampled_from(spellings)), ensure_ascii=False)
    path.write_text(stored, encoding="utf-8")

    assert ByteSieve(pattern).passes(str(path)) or not pattern.search(text)


@pytest.mark.parametrize("before", range(990, 1001, 3))
def test_a_word_across_two_blocks_is_found(tmp_path, monkeypatch, before):
    monkeypatch.setattr(grep_sieve, "_BLOCK", 1000)
    path = tmp_path / "journal"
    path.write_text(" " * before + "needle" + " " * 3000)

    assert ByteSieve(re.compile("needle")).passes(str(path))
    assert not ByteSieve(re.compile("needle thread")).passes(str(path))


@pytest.mark.parametrize("has_ctypes", [True, False])
def test_bytes_are_found_anywhere_in_a_block(monkeypatch, has_ctypes):
    if not has_ctypes:
        monkeypatch.setitem(sys.modules, "ctypes", None)
    contains = quickest_search()

    for block in (b"word", b"word and more", b"after a \0 comes a word"):
        assert contains(block, b"word")
    for block in (b"", b"wor", b"wo\0rd", b"Word"):
        assert not contains(block, b"word")
