"""The bytes of the execution log's line."""

import json
import re
import uuid
from datetime import datetime, timezone

import pytest

from tests.support.programs import require

KEYS = "timestamp agent version exitCode durationMs depth callChain inputSummary outputSummary"


def test_keys_order_and_defaults(sandbox):
    before = datetime.now(timezone.utc).replace(microsecond=0)

    sandbox.run(
        "import time; time.sleep(0.2); __version__ = '1.2'", "héllo", env={"TZ": "Asia/Tokyo"}
    )

    line = sandbox.line()
    assert list(line) == [*KEYS.split(), "sessionId"]
    compact = json.dumps(line, separators=(",", ":"), ensure_ascii=False)
    assert sandbox.log.read_bytes() == compact.encode() + b"\n"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", line["timestamp"])
    ended = datetime.fromisoformat(line["timestamp"].replace("Z", "+00:00"))
    assert before <= ended <= datetime.now(timezone.utc)
    assert [line[key] for key in ("agent", "version", "depth", "callChain", "inputSummary")] == [
        *("agent", "1.2", 0, ["agent"], "héllo")
    ]
    assert line["durationMs"] >= 200
    assert uuid.UUID(line["sessionId"]).version == 4
    assert str(uuid.UUID(line["sessionId"])) == line["sessionId"]


def test_values_are_logged_as_they_were_when_given(sandbox):
    sandbox.run("""
        items = [1]
        run.set_input(items), run.set_output(items)
        run.meta["assigned"] = items
        run.meta.update(updated=items)
        items.append(2)
        run.meta["seen"] = set()
        run.meta["seen"].add("changed through meta")
    """)

    line = sandbox.line()
    assert (line["inputSummary"], line["outputSummary"]) == ("[1]", "[1]")
    assert line["meta"] == {"assigned": [1], "updated": [1], "seen": ["changed through meta"]}


def test_line_survives_the_worst_values(every_python):
    result = every_python.run("""
        deep = cycle = []
        cycle.append(cycle)
        for _ in range(5000):
            deep = [deep]
        run.set_agent("a\\n{\\"forged\\":1}/../\\0\\ud800")
        run.set_input({1: deep, 2: 10**5000})
        run.set_output("x" * 50_000_000)
        run.meta = {"big": "y" * 50_000_000, "nan": float("nan"), "cycle": cycle, "fine": 1}
    """)

    line = every_python.line()
    assert (result.returncode, result.stderr, line["outputSummary"]) == (0, "", "x" * 497 + "...")
    assert line["meta"].pop("big").endswith("y...")
    assert line["meta"] == {"nan": None, "cycle": ["[circular reference]"], "fine": 1}


def test_the_four_searches_find_exactly_the_right_lines(sandbox):
    decoy = {"agent": "wanted", "exitCode": 7, "timestamp": "1999-01-01", "sessionId": "wanted"}
    sandbox.run(f"run.meta.update({decoy}, inner={decoy}); run.set_output({decoy})")
    sandbox.run("exit(10)", name="wanted.py", env={"SFA_SESSION_ID": "wanted"})
    first, second = sandbox.lines()

    def search(pattern):
        found = sandbox.execute(require("rg"), pattern, sandbox.log).stdout
        return [json.loads(line) for line in found.splitlines()]

    assert first["meta"] == {**decoy, "inner": decoy}
    for pattern in ('"agent":"wanted"', '"exitCode":[^0]', '"sessionId":"wanted"'):
        assert search(pattern) == [second]
    assert search('"timestamp":"1999') == []
    assert second in search(f'"timestamp":"{second["timestamp"][:10]}')


def test_session_depth_and_chain_reach_subagents(sandbox):
    call = "import subprocess, sys; subprocess.run([sys.executable, {!r}])"
    sandbox.agent("pass", name="leaf.py")
    sandbox.agent(call.format("leaf.py"), name="middle.py")

    sandbox.run(
        f"run.set_agent('named')\nsfa_logging.configure()\n{call.format('middle.py')}",
        env={"SFA_SESSION_ID": "any text", "SFA_DEPTH": "1", "SFA_CALL_CHAIN": "go-agent"},
    )

    chain = ["go-agent", "named", "middle", "leaf"]
    assert [(line["sessionId"], line["depth"], line["callChain"]) for line in sandbox.lines()] == [
        ("any text", depth, chain[: depth + 1]) for depth in (3, 2, 1)
    ]


def test_environment_can_be_left_alone(sandbox):
    sandbox.agent("pass", name="child.py")

    result = sandbox.run(
        """
        import os, subprocess, sys, sfa_logging
        before = dict(os.environ)
        sfa_logging.SFAExecutionHandler(export_env=False)
        subprocess.run([sys.executable, "child.py"], env=sfa_logging.current_run().child_env())
        assert os.environ == before
        """,
        set_up="",
    )

    assert (result.stderr, sandbox.lines()[0]["callChain"]) == ("", ["agent", "child"])


@pytest.mark.parametrize("depth", ["", "deep", "-1", "1.5", "²", "9" * 5000])
def test_unreadable_depth_is_zero(sandbox, depth):
    sandbox.run("pass", env={"SFA_DEPTH": depth, "SFA_CALL_CHAIN": " a, ,b,"})

    assert (sandbox.line()["depth"], sandbox.line()["callChain"]) == (0, ["a", "b", "agent"])
