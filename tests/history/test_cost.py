"""`sfa-log cost`, against a provider whose prompt cache works as the real ones do."""

import json
import re

import pytest

from sfa_logging._history.cost.report import cost_report
from sfa_logging._journal.finder import RunFinder
from tests.support.coder import run_coder, uses, writes
from tests.support.llm_calls import recording
from tests.support.llm_server import Reply
from tests.support.prompt_caches import CACHE_PRICES, MODELS, RULES, CachedChat, source_file
from tests.support.sandbox import read_jsonl

each_provider = pytest.mark.parametrize("provider", MODELS)


@pytest.fixture(autouse=True)
def prices(sandbox, server, monkeypatch):
    sandbox.env.update(CACHE_PRICES)
    monkeypatch.setenv("SFA_LOGGING_PRICES", CACHE_PRICES["SFA_LOGGING_PRICES"])


def analysed(sandbox, reference="last"):
    finder = RunFinder(str(sandbox.log))
    report = cost_report(finder, finder.run(reference)).as_json()
    assert sum(report["parts"].values()) == pytest.approx(report["costUsd"] or 0)
    return report


def work(sandbox, chat, turns=10, before=lambda turn: None):
    """Record a conversation. `before` may change it ahead of each call."""
    with recording(sandbox, CACHE_PRICES):
        for turn in range(1, turns + 1):
            before(turn)
            chat.use("read_file", source_file(turn), path=f"step_{turn}.py")
    return analysed(sandbox)


def kinds(report):
    return [finding["kind"] for finding in report["findings"]]


@each_provider
def test_a_clock_in_the_system_prompt_is_named_with_what_it_cost(sandbox, server, provider):
    steady = work(sandbox, CachedChat(provider, server))
    chat = CachedChat(provider, server)

    def tell_the_time(turn):
        chat.system = f"It is 12:{turn:02}. {RULES}"

    broken = work(sandbox, chat, before=tell_the_time)

    assert (steady["findings"], steady["cacheBreaks"], steady["repeats"]) == ([], [], [])
    assert steady["cachedShare"] > 0.8 > broken["cachedShare"] == 0
    assert steady["parts"]["otherUsd"] == broken["parts"]["otherUsd"] == 0
    assert [each["call"] for each in broken["cacheBreaks"]] == list(range(2, 11))
    lost = sum(each["lostUsd"] for each in broken["cacheBreaks"])
    assert lost == pytest.approx(broken["costUsd"] - steady["costUsd"], rel=0.05)
    (finding,) = broken["findings"]
    assert finding["savingUsd"] == pytest.approx(lost)
    assert "9 calls, from call 2 on, because the system prompt changed" in finding["text"]
    assert [line[:20] for line in finding["details"]] == [
        "before: It is 12:01.",
        "after:  It is 12:02.",
    ]


@each_provider
def test_a_large_result_that_is_sent_on_and_on_is_pointed_at(sandbox, server, provider):
    chat = CachedChat(provider, server)
    with recording(sandbox, CACHE_PRICES):
        for turn in range(1, 15):
            if turn == 3:
                chat.use("run_tests", source_file(turn, tokens=9000))
            else:
                chat.use("read_file", source_file(turn), path=f"step_{turn}.py")

    report = analysed(sandbox)

    heaviest = report["heaviest"][0]
    assert (heaviest["call"], heaviest["tool"], heaviest["timesSent"]) == (3, "run_tests", 11)
    assert heaviest["tokens"] == pytest.approx(9000, rel=0.05)
    first_rate = 3.75 if provider == "anthropic" else 3
    assert heaviest["costUsd"] == pytest.approx(9000 * (first_rate + 10 * 0.3) / 1e6, rel=0.08)
    assert (kinds(report), report["cacheBreaks"]) == (["heavy result"], [])


def test_a_billing_line_is_no_part_of_the_system_prompt(sandbox, server):
    chat = CachedChat("anthropic", server)
    chat._prompt = lambda turns: json.dumps([RULES, turns])  # as the provider caches it

    def bill_and_forget(turn):
        chat.system = f"x-anthropic-billing-header: cch={turn:05};\n{RULES}"
        if turn == 4:
            chat.cache.clear()

    report = work(sandbox, chat, turns=5, before=bill_and_forget)

    (system,) = [message for message in report["heaviest"] if message["role"] == "system"]
    assert (system["timesSent"], system["text"][:20]) == (5, RULES[:20])
    assert [(each["call"], each["cause"]) for each in report["cacheBreaks"]] == [(4, "unknown")]


def test_the_messages_shares_add_up_to_the_cost_of_the_input(sandbox, server):
    chat = CachedChat("anthropic", server)

    def forget_one(turn):
        if turn == 4:
            del chat.turns[1]

    report = work(sandbox, chat, turns=5, before=forget_one)

    carried = sum(message["costUsd"] for message in report["heaviest"])
    assert carried == pytest.approx(report["costUsd"] - report["parts"]["outputUsd"])


@each_provider
def test_a_pause_that_lets_the_cache_expire(sandbox, server, provider):
    chat = CachedChat(provider, server)
    work(sandbox, chat, turns=5, before=lambda turn: turn == 4 and chat.cache.clear())
    assert [each["cause"] for each in analysed(sandbox)["cacheBreaks"]] == ["unknown"]
    assert analysed(sandbox)["findings"] == []

    (journal,) = sandbox.journals()
    events = read_jsonl(journal)
    fourth = [event for event in events if event.get("kind") == "llm"][3]["time"]
    for event in events:
        if event.get("time", 0) >= fourth:
            event["time"] += 600
    journal.write_text("".join(json.dumps(event) + "\n" for event in events))
    report = analysed(sandbox)

    (expired,) = report["cacheBreaks"]
    assert (expired["call"], expired["cause"], expired["change"]) == (4, "pause", None)
    assert expired["lostTokens"] == report["calls"][2]["inputTokens"]
    assert "expired in a pause of 10m" in report["findings"][0]["text"]


@each_provider
@pytest.mark.parametrize("keeps_the_task", [True, False])
def test_a_compaction_is_no_finding(sandbox, server, provider, keeps_the_task):
    chat = CachedChat(provider, server)

    def compact(turn):
        if turn == 10:
            del chat.turns[:-2]
            chat.task = chat.task if keeps_the_task else "So far we have read nine files."

    report = work(sandbox, chat, turns=13, before=compact)

    assert report["findings"] == []
    assert [call["call"] for call in report["calls"] if call["isCompaction"]] == [10]
    (loss,) = report["cacheBreaks"]
    assert (loss["call"], loss["cause"]) == (10, "compaction")
    assert 300 < loss["lostTokens"] < 600  # only the one earlier turn that was kept


def test_an_edited_message_and_another_model_are_told_apart(sandbox, server):
    chat = CachedChat("openai", server)

    def change(turn):
        if turn == 6:
            chat.turns[0] = (*chat.turns[0][:3], chat.turns[0][3].replace("step_1", "STEP_1", 1))
        if turn == 8:
            chat.model = "gpt-other"

    edit, switch = work(sandbox, chat, before=change)["cacheBreaks"]

    assert (edit["call"], edit["change"]["where"]) == (6, "message 4 (tool)")
    assert (edit["change"]["before"][:10], edit["change"]["after"][:10]) == (
        "def step_1",
        "def STEP_1",
    )
    assert (switch["call"], switch["cause"]) == (8, "model changed")


def test_claude_without_marks_is_told_what_marks_would_save(sandbox, server):
    marked = work(sandbox, CachedChat("anthropic", server))
    unmarked = work(sandbox, CachedChat("anthropic", server, marks=False))

    assert (kinds(unmarked), unmarked["cacheBreaks"]) == (["cache unused"], [])
    saving = unmarked["findings"][0]["savingUsd"]
    assert saving == pytest.approx(unmarked["costUsd"] - marked["costUsd"], rel=0.06)


def test_conversations_that_take_turns_do_not_break_each_others_cache(sandbox, server):
    chats = [CachedChat("openai", server, task) for task in ("Fix it", "Review it")]
    chats[1].system = RULES.upper()
    with recording(sandbox, CACHE_PRICES):
        for turn in range(4):
            for chat in chats:
                chat.use("read_file", source_file(turn), path=f"{chat.task} {turn}")

    report = analysed(sandbox)

    assert (report["cacheBreaks"], report["findings"]) == ([], [])
    assert [each["calls"] for each in report["conversations"]] == [[1, 3, 5, 7], [2, 4, 6, 8]]


@pytest.mark.parametrize("has_clock", [False, True])
def test_a_clock_also_breaks_the_cache_between_separate_tasks(sandbox, server, has_clock):
    chat = CachedChat("openai", server)

    def begin_anew(turn):
        chat.task = f"Sort ticket {turn}"
        chat.turns.clear()
        if has_clock:
            chat.system = f"It is 12:{turn:02}. {RULES}"

    report = work(sandbox, chat, turns=4, before=begin_anew)

    assert len(report["conversations"]) == 4
    assert [each["call"] for each in report["cacheBreaks"]] == ([2, 3, 4] if has_clock else [])


def test_only_tools_with_the_same_arguments_and_result_are_repeats(sandbox, server):
    chat = CachedChat("openai", server)
    with recording(sandbox, CACHE_PRICES):
        for turn in range(4):
            chat.use("run_tests", "1 failed", path="tests")
            chat.use("poll", f"{turn} done", job=7)

    report = analysed(sandbox)

    (repeat,) = report["repeats"]
    assert (repeat["tool"], repeat["count"], repeat["calls"]) == ("run_tests", 4, [1, 3, 5, 7])
    assert repeat["costUsd"] == pytest.approx(sum(c["costUsd"] for c in report["calls"][2::2]))
    assert kinds(report) == ["repeated tool"]


def test_the_command_covers_subagents_also_one_whose_journal_is_gone(sandbox, server):
    delegates = uses("delegate", task="Look")
    top = run_coder(sandbox, server, writes(1), delegates, "Fine", delegates, "Good", "Done")
    sandbox.journals()[-1].unlink()

    report = json.loads(sandbox.cli("cost", top, "--json").stdout)
    shown = sandbox.cli("cost", top).stdout

    assert [len(each["calls"]) for each in report["conversations"]] == [4, 1]
    assert report["costUsd"] == sum(line["meta"]["costUsd"] for line in sandbox.lines())
    assert sum(report["parts"].values()) == pytest.approx(report["costUsd"])
    assert shown.startswith(f"{top} cost $0.0600 in 5 calls, with 1 subagent.")
    assert "which have no journal, spent $0.0100 of the total." in " ".join(shown.split())
    row = rf"coder +1 +4 .* \$0.0400 +{top} +Fix the build"
    assert re.search(rf"AGENT +CALL +CALLS .*\n{row}\n", shown)


def test_two_runs_of_one_subagent_are_told_apart(sandbox, server):
    delegates = uses("delegate", task="Look")
    top = run_coder(sandbox, server, delegates, "Fine", delegates, "Good", "Done")
    first, second, _ = sandbox.lines()

    shown = sandbox.cli("cost", top).stdout

    for number, line in enumerate([first, second], 1):
        assert re.search(rf"\n{line['agent']}#{number} +1 +1 .* {line['meta']['runId']} ", shown)


def test_a_call_that_failed_says_so_in_its_row(sandbox, server):
    run_coder(sandbox, server, writes(1), Reply("No such model", status=400))

    assert re.search(r"\n +2 +HTTP 400: No such model\n", sandbox.cli("cost").stdout)


def test_the_command_leads_with_its_findings_and_marks_estimates(sandbox, server):
    chat = CachedChat("openai", server)
    work(sandbox, chat, turns=8, before=lambda n: setattr(chat, "system", f"\x1b[2J{n} {RULES}"))

    shown = sandbox.cli("cost").stdout

    assert re.match(
        r".*\n\nWhat would save most:\n\n  ~\$0.0\d+ \(\d\d%\)  The prompt cache", shown
    )
    assert "and 2 more; --all shows them" in shown
    assert "\x1b" not in shown
    assert "--all shows" not in sandbox.cli("cost", "--all").stdout


def test_without_content_it_does_not_say_that_nothing_could_be_saved(sandbox, server):
    run_coder(sandbox, server, writes(1), "Done", SFA_LOGGING_RECORDCONTENT=0)

    report = analysed(sandbox)

    assert (report["costUsd"], report["heaviest"], report["repeats"]) == (0.02, [], [])
    assert "Its messages were not recorded" in sandbox.cli("cost").stdout


def test_the_prices_that_the_agent_had_are_used_in_any_shell(sandbox, server):
    report = work(sandbox, CachedChat("anthropic", server), turns=3)

    elsewhere = sandbox.cli("cost", "--json", env={"SFA_LOGGING_PRICES": "{}"})

    assert json.loads(elsewhere.stdout)["parts"] == report["parts"]
    assert report["parts"]["cachedUsd"] > 0


def test_without_prices_or_calls_it_says_so_and_invents_nothing(sandbox, server, monkeypatch):
    unpriced = {"SFA_LOGGING_PRICES": "{}"}
    sandbox.env.update(unpriced)
    monkeypatch.setenv("SFA_LOGGING_PRICES", "{}")
    run_coder(sandbox, server, Reply(status=429), writes(1), "Done", **unpriced)

    report = analysed(sandbox)

    assert (report["costUsd"], report["findings"]) == (None, [])
    assert {message["costUsd"] for message in report["heaviest"]} == {None}
    assert "No price per token is known" in sandbox.cli("cost").stdout
    sandbox.run("", env={"SFA_LOGGING_RECORD": 1})
    assert "has no recorded LLM call" in sandbox.cli("cost").stdout
