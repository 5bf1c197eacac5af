"""What `show`, `bundle` and `diff` point out: failed tools, the cache, and what is not known."""

import datetime
import json
import uuid

import httpx
import pytest

import sfa_logging
from tests.support.llm_calls import recording
from tests.support.projects import Project, project, turn  # noqa: F401
from tests.support.prompt_caches import CACHE_PRICES, RULES, CachedChat, source_file


@pytest.fixture
def cli(sandbox):
    return Project(sandbox, sandbox.work).cli


def words(result):
    return " ".join(result.out.split())


def test_tools_that_began_to_fail_head_a_run_that_says_all_done(sandbox, server, cli):
    with recording(sandbox, CACHE_PRICES):
        chat = CachedChat("openai", server)
        for command, code in [
            ("pytest", 0),
            ("ruff", 1),
            ("pytest", 1),
            ("ruff", 0),
            ("pytest", 1),
        ]:
            chat.use("bash", f"{command} ended\nProcess exited with code {code}", command=command)
        chat.use("submit", "")
        sfa_logging.current_run().set_output("All done")

    lines = [
        'bash {"command":"pytest"} worked at call 1, then failed at calls 3, 5: exit code 1',
        'bash {"command":"ruff"} failed at call 2, then worked later: exit code 1',
    ]
    shown = cli("show").out.splitlines()
    assert shown[0].split(None, 1) == ["tools", "3 of 6 tool calls failed"]
    assert [line.strip().rpartition(":")[0] for line in shown[1:3]] == lines
    title, _, heading, _, _, _, _, *listed = cli("bundle", "last").out.splitlines()
    assert title.endswith("completed; 3 of 6 tool calls failed")
    assert heading == "## Errors on the way"
    assert [line.rpartition(":")[0] for line in listed[:2]] == lines
    failed = json.loads(cli("show", "--json").out)["failedTools"]
    assert [(tool["calls"], tool["workedLater"]) for tool in failed] == [
        ([3, 5], False),
        ([2], True),
    ]


def test_a_clock_that_breaks_the_cache_is_named_and_so_is_the_cost(sandbox, server, cli):
    runs = []
    for has_ticking_clock in (False, True):
        with recording(sandbox, CACHE_PRICES) as recorded:
            chat = CachedChat("openai", server)
            for number in range(4):
                if has_ticking_clock or number == 0:
                    chat.system = f"It is {datetime.datetime.now()}. {RULES}"
                chat.use("read", source_file(number))
        runs.append(recorded.run)
    steady, ticking = runs

    result = cli("diff", steady.run_id, ticking.run_id)

    assert result.status == 0
    assert "did the same, apart from what was set aside. clock: 20" in words(result)
    costs = f"A cost {steady.usage.cost_text} and B {ticking.usage.cost_text}"
    assert f"The cost differs: {costs}" in result.out
    cached = steady.usage.cached_tokens
    share = f"{cached / steady.usage.input_tokens:.0%}"
    assert f"cached {cached:,} ({share}) 0 (0%)" in words(result)
    found = json.loads(cli("diff", steady.run_id, ticking.run_id, "--json").out)
    assert (found["same"], found["costDiffers"]) == (True, True)
    assert {each["rule"] for each in found["setAside"]} == {"clock"}
    shown = words(cli("show", steady.run_id))
    assert f"cached {cached:,} tokens, {share} of all input" in shown
    last = steady.calls[-1].usage
    assert "TOKENS IN CACHED OUT" in shown
    assert f" {last.input_tokens:,} {last.cached_tokens:,} 20 " in shown
    again = cli("diff", steady.run_id, steady.run_id).out
    assert "did the same.\n" in again
    assert "differs" not in again


def test_ids_and_bookkeeping_that_were_set_aside_are_listed(sandbox, cli):
    ids = [str(uuid.uuid4()) for _ in range(2)]
    runs = []
    for user, order in zip(("ann", "bob"), ids, strict=True):
        with recording(sandbox) as recorded:
            request = {"user": user, "messages": [{"role": "user", "content": f"Refund {order}"}]}
            with sfa_logging.current_run().llm("model", request):
                pass
        runs.append(recorded.run.run_id)

    printed = cli("diff", *runs).out

    assert f"{ids[0]} in A, {ids[1]} in B" in printed
    assert "(user): ann in A, bob in B" in printed


def test_a_run_without_content_is_not_called_the_same(sandbox, cli):
    runs = []
    for task in ("tides", "stars"):
        with (
            recording(sandbox, {"SFA_LOGGING_RECORDCONTENT": "0"}) as recorded,
            sfa_logging.current_run().llm("model", task),
        ):
            pass
        runs.append(recorded.run.run_id)

    result = cli("diff", *runs)

    assert (result.status, "Whether they did the same is unknown." in result.out) == (2, True)
    assert json.loads(cli("diff", *runs, "--json").out)["same"] is None
    assert "content not recorded" in words(cli("show"))
    assert "Content: not recorded" in cli("bundle", "last").out


def test_show_lists_other_requests_and_follows_the_files(project, server):  # noqa: F811
    with project.recorded(server.env):
        for name in ("one.txt", "two.txt"):
            with turn("write"):
                project.write(name, "text\n")
        httpx.get(f"{server.url}/v1/models", trust_env=False)

    for arguments in (["show"], ["show", "-f"]):
        lines = project.sandbox.cli(*arguments).stdout.splitlines()
        marks = ("#1", "one.txt (+1 -0)", "#2", "two.txt (+1 -0)", "GET /v1/models -> 200")
        places = [[mark in line for line in lines].index(True) for mark in marks]
        assert places[:4] == sorted(places[:4])
        assert len([line for line in lines if "one.txt" in line]) == 1
    followed = map(json.loads, project.sandbox.cli("show", "-f", "--json").stdout.splitlines())
    files = [line for line in followed if line["kind"] == "file"]
    assert [(file["call"], file["tool"], file["path"], file["change"]) for file in files] == [
        (1, "write", "one.txt", "added"),
        (2, "write", "two.txt", "added"),
    ]
