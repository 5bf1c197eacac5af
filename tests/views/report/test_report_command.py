import json
import sys

import pytest

from tests.support.records import append, record


@pytest.fixture(autouse=True)
def one_run(sandbox):
    append(sandbox.log, record("café"))


def test_it_writes_one_private_file_and_names_it(sandbox):
    result = sandbox.cli("report", "sess", "-o", "out/page.html", "--json")
    (page,) = (sandbox.work / "out").iterdir()
    assert json.loads(result.stdout) == {"path": str(page), "rows": 1, "notices": []}
    assert sys.platform == "win32" or page.stat().st_mode & 0o777 == 0o600
    assert sandbox.cli("report", "sess", "-o", "-").stdout == page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["unknown", "-o", "page.html"], "no session matches 'unknown'"),
        (["last", "--failed", "-o", "page.html"], "give SESSION or filters"),
        (["--failed", "-o", "page.html"], "No run matches"),
        (["--file", "none.jsonl", "-o", "page.html"], "No runs in"),
        (["-o", "."], "is not a regular file"),
        (["-o", "../logs/executions.jsonl"], "is named like a log"),
        (["--file", "runs.log", "-o", "runs.log"], "is named like a log"),
    ],
)
def test_what_cannot_be_done_is_explained_and_nothing_is_written(sandbox, arguments, message):
    result = sandbox.cli("report", *arguments)
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[0]
    assert list(sandbox.work.iterdir()) == []
    assert sandbox.line()["agent"] == "café"


def test_a_run_whose_journal_is_gone_or_broken_still_appears(sandbox):
    for _ in range(3):
        sandbox.run(
            "with run.tool('t'): pass", env={"SFA_LOGGING_RECORD": 1, "SFA_SESSION_ID": "s"}
        )
    gone, emptied, torn = sandbox.journals()
    gone.unlink()
    emptied.write_bytes(b"")
    append(torn, b'{"v":1,"type":"sp')
    result = json.loads(sandbox.cli("report", "s", "-o", "page.html", "--json").stdout)
    assert (result["rows"], result["notices"]) == (4, ["Broken lines skipped in the journals: 1."])


def test_a_missing_extra_gives_the_install_command(sandbox):
    sandbox.write("jinja2.py", "raise ImportError")
    result = sandbox.cli("report", "-o", "page.html")
    assert result.returncode == 1
    assert result.stderr.endswith("pip install 'sfa-logging[report]'\n")
