import json
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._views.markdown import (
    MarkdownBlock,
    MarkdownSection,
    ends_first,
    fit,
    in_their_order,
)
from tests.support.checkpoints import Checkpoints

RECORD = {"SFA_LOGGING_RECORD": "1"}
AGENT = """
    import subprocess, sys, helper
    messages = [{"role": "user", "content": "The task"}]
    for number in range(int(sys.argv[1])):
        with run.llm("m", request={"messages": messages}) as call:
            call.set_output(f"answer {number} " + "words " * 100)
        messages.append({"role": "assistant", "content": f"answer {number} " + "words " * 100})
        run.info("turn %d", number)
        print("printed", number)
    subprocess.run([sys.executable, "child.py"])
    with run.node("finish"), run.tool("divide", {"by": 0}):
        helper.divide(0)
"""


def fail(sandbox, turns, **options):
    sandbox.write("helper.py", "def divide(by):\n    return 1 / by\n")
    sandbox.write("aaa_unrelated.py", "# filler\n" * 2000)
    sandbox.agent("run.set_output('no luck'); raise SystemExit(2)", "child.py")
    sandbox.run(AGENT, turns, **options)


def outside_fences(markdown):
    return re.sub(r"(?ms)^(`{3,})\w*\n.*?^\1$", "", markdown)


def headings(markdown):
    return re.findall(r"(?m)^## (.*)", outside_fences(markdown))


def test_the_failure_comes_first_and_then_everything_else(sandbox):
    Checkpoints(sandbox)
    fail(sandbox, 2)
    markdown = sandbox.cli("bundle", "agent").stdout
    assert headings(markdown) == ["Failure", "Run", "Transcript", "Log", "Subagents", "Code"]
    _, failure, _, transcript, log, subagents, code = markdown.split("\n## ")
    assert "ZeroDivisionError" in failure
    assert 'Arguments: {"by":0}' in failure
    assert "node finish > tool divide" in failure
    assert [transcript.count(text) for text in ("The task", "answer 0", "answer 1")] == [1, 1, 1]
    assert "INFO turn 1" in log
    assert "printed 1" in log
    assert "Output: no luck" in subagents
    files = re.findall(r"(?m)^`(.*)`:", code)
    assert files == ["agent.py", "helper.py", "aaa_unrelated.py", "child.py"]


def test_it_fits_and_says_what_it_left_out(sandbox):
    Checkpoints(sandbox)
    fail(sandbox, 60)
    for limit in (2000, 20_000):
        result = json.loads(sandbox.cli("bundle", "agent", "--max-chars", limit, "--json").stdout)
        markdown = result["markdown"]
        assert len(markdown) == result["characters"] <= limit
        assert "ZeroDivisionError" in markdown
        assert headings(markdown)[-1] == "Left out"
        assert all(loss in markdown for loss in result["leftOut"])
    assert len(markdown) > 17_000
    assert "The task" in markdown
    assert "answer 59" in markdown
    shown = len(re.findall(r"answer \d", markdown))
    assert f"of 61 messages, {60 - shown} left out" in markdown


def test_a_run_with_only_a_journal_is_bundled_to_a_file(sandbox):
    sandbox.run("run.set_output('fine')", env=RECORD)
    result = sandbox.cli("bundle", "last", "-o", "run.md")
    markdown = (sandbox.work / "run.md").read_text(encoding="utf-8")
    assert (result.returncode, result.stdout) == (0, "")
    assert headings(markdown) == ["Run", "Code"]
    assert "fine" in markdown
    assert "No code was kept" in markdown


def test_a_dash_for_the_file_is_stdout(sandbox):
    sandbox.run("run.set_output('fine')", env=RECORD)
    result = sandbox.cli("bundle", "last", "-o", "-")
    assert headings(result.stdout) == ["Run", "Code"]
    assert not (sandbox.work / "-").exists()


def test_it_replaces_neither_the_log_nor_a_journal(sandbox):
    log = sandbox.log.with_suffix(".log")
    environment = {**RECORD, "SFA_LOG_FILE": str(log)}
    sandbox.run("pass", env=environment)
    (journal,) = (log.parent / "runs").glob("*.jsonl")

    for path in (log, journal):
        before = path.read_bytes()
        result = sandbox.cli("bundle", "last", "-o", str(path), env=environment)
        assert (result.returncode, path.read_bytes()) == (1, before)
        assert "is named like a log" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
def test_a_killed_run_shows_what_was_in_progress(sandbox):
    sandbox.run("import os\nwith run.tool('slow', 5): os.kill(os.getpid(), 9)", env=RECORD)
    failure = sandbox.cli("bundle", "last").stdout.split("\n## ")[1]
    assert "killed" in failure
    assert "`tool slow`, unfinished" in failure


def test_a_damaged_archive_is_a_note(sandbox):
    checkpoints = Checkpoints(sandbox)
    sandbox.run("")
    archive = checkpoints.only().path / "code.tar.gz"
    archive.write_bytes(archive.read_bytes()[:40])
    assert "code.tar.gz is damaged" in sandbox.cli("bundle", "last").stdout


def test_recorded_text_cannot_leave_its_fence_or_act_on_a_terminal(sandbox):
    text = "```\n## Forged\n````\n\x1b[2J`<img>"
    code = f"text = {text!r}\nrun.set_output(text)\nwith run.llm(text, text): raise OSError(text)"
    sandbox.run(code, env=RECORD)
    markdown = sandbox.cli("bundle", "last").stdout
    assert headings(markdown) == ["Failure", "Run", "Transcript", "Code"]
    assert "<img>" not in re.sub("`[^`\n]*`", "", outside_fences(markdown))
    assert "\x1b" not in markdown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["nothing"], "no run has been recorded"), (["last", "--max-chars", "5"], "at least 2000")],
)
def test_bad_input_gets_one_clear_line(sandbox, arguments, message):
    result = sandbox.cli("bundle", *arguments)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr


texts = st.builds(
    lambda piece, count: piece * count, st.text("a`\n", max_size=9), st.integers(0, 900)
)
sections = st.builds(
    MarkdownSection,
    st.just("Transcript"),
    st.lists(st.builds(MarkdownBlock, st.text("h", max_size=200), st.none() | texts), min_size=1),
    st.just("messages"),
    st.integers(1, 12),
    st.sampled_from([ends_first, in_their_order]),
    st.booleans(),
)


@given(st.lists(sections, max_size=6), st.integers(2000, 30_000))
def test_any_content_fits_and_every_loss_is_told(parts, limit):
    whole, _ = fit("Run", parts, None)
    markdown, losses = fit("Run", parts, limit)
    assert len(markdown) <= limit
    assert bool(losses) == (markdown != whole) == (len(whole) > limit)
    assert "`" not in outside_fences(markdown)
