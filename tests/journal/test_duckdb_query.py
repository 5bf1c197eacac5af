import re

import duckdb

from tests.support.records import append, line, record
from tests.support.sandbox import ROOT


def test_the_documented_query_sums_up_the_logs_of_many_hosts(sandbox, monkeypatch):
    page = (ROOT / "docs" / "viewing.rst").read_text(encoding="utf-8")
    query = re.search(r"\.\. code:: sql\n(.*?;)", page, re.DOTALL)[1]
    first, second = (sandbox.root / "logs" / host for host in ("web-1", "web-2"))
    code = "with run.llm('m') as call: call.set_output('', cost=0.25)"
    variables = {"SFA_LOG_FILE": first / "executions.jsonl", "SFA_LOGGING_RECORD": 1}
    sandbox.run(code, name="reviewer.py", env=variables)
    slow = record("reviewer", 0, 900, exitCode=2, meta={"costUsd": 0.5, "agent": "other"})
    append(first / "executions-2026-02-21T120000.jsonl", slow)
    append(
        second / "executions.20260221T120000.jsonl",
        b'{"timestamp":"2026-02-21T12:00:00Z","agent":"torn\n\n',
        line(record("go-agent", 0, 2, meta={"costUsd": "n/a"})).replace(b"\n", b"\r\n"),
        record("half", outputSummary="\ud83d"),
        record("go-agent", 0, 3),
    )
    monkeypatch.chdir(sandbox.root)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        assert database.sql(query).fetchall() == [
            ("web-1", "reviewer", 2, 1, 900_000, 0.75),
            ("web-2", "go-agent", 2, 0, 3000, None),
        ]
