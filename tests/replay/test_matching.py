import json
import random
import re
import shlex
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta

import pytest

from sfa_logging import current_run
from sfa_logging._capture.state import CaptureState
from sfa_logging._llm.volatile.moments import Clocks, has_date_moved
from sfa_logging._replay.comparison import Match
from sfa_logging._replay.mapping import Replacements
from tests.support.llm_calls import FREE, recording
from tests.support.replays import RefusedError, age, ask, begin

A, B, C, D = (
    str(uuid.UUID(int=random.Random(seed).getrandbits(128), version=4)) for seed in "abcd"
)
SEEDS = range(12)
MIDDAY = 1_781_695_230  # 2026-06-17 11:20:30 UTC


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Start each test at the same moment, so that no midnight or New Year falls into it."""
    real_time = time.time
    ahead = MIDDAY - real_time()
    monkeypatch.setattr(time, "time", lambda: real_time() + ahead)


def now():
    return datetime.fromtimestamp(time.time())


def record(sandbox, env=None):
    return recording(sandbox, {**FREE, **(env or {})})


def replay(sandbox, recorded, **flags):
    env = {f"SFA_REPLAY_{name.upper()}": value for name, value in flags.items()}
    return record(sandbox, {"SFA_REPLAY": recorded.run.run_id, **env})


def answered(turns, **options):
    with suppress(RefusedError):
        return ask(turns, **options)


def as_result(text):
    """Return a conversation that ends in a tool's result."""
    return ["Go on", calls("c1"), result("c1", text)]


def calls(*ids):
    functions = [{"name": "run", "arguments": f'{{"step": {n}}}'} for n in range(len(ids))]
    tool_calls = [
        {"id": call_id, "type": "function", "function": function}
        for call_id, function in zip(ids, functions, strict=True)
    ]
    return {"role": "assistant", "tool_calls": tool_calls}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def as_system_prompt(text):
    return [{"role": "system", "content": text}, {"role": "user", "content": "Go on"}]


def day(offset):
    return f"{datetime.fromtimestamp(MIDDAY) + timedelta(days=offset):%Y-%m-%d}"


def report():
    return CaptureState.get().replay.caught_up().report()


# These may differ even in the task.
VOLATILE = [
    ("Observation: [main 3f2a9c1] Fix", "Observation: [main 81be07d] Fix"),
    ("<output>\nid f54045\n</output>", "<output>\nid 0c19ab\n</output>"),
    ("I committed it with git hash 3f2a9c1 & more", "I committed it with git hash 81be07d & more"),
    (f"job_{A}.log", f"job_{B}.log"),
    (uuid.UUID(A).hex, uuid.UUID(B).hex),
    ("see /tmp/tmpab_d1234/src/a.py.", "see /tmp/tmpzzzzzzzz/src/a.py."),
    ("/tmp/agent-k2j4h5g6/a", "/var/folders/zz/x_1/T/agent-qwertyui/a"),
    ("/tmp/tmp.Xa81bC9dEf", "/tmp/tmp.0pQrStUv12"),
    ("/tmp/pytest-of-ann/pytest-9/test_a0/x", "/tmp/pytest-of-ci/pytest-10/popen-gw1/test_a0/x"),
    (
        r"C:\Users\a\AppData\Local\Temp\tmp1234abcd\x",
        r"C:\Users\b\AppData\Local\Temp\tmpabcd9999\x",
    ),
    ("http://127.0.0.1:40123/a", "http://127.0.0.1:51234/a"),
    ("<Page object at 0x7f3a2c001d90>", "<Page object at 0x7fe1bb00aa10>"),
    ("Exit Code: 1\nProcess Group PGID: 981", "Exit Code: 1\nProcess Group PGID: 17450"),
    ("(node:71) Warning", "(node:8) Warning"),
    ('Started the server: {"pid": 73}', 'Started the server: {"pid": 10}'),
    ('id="ses_d5147972fffeo30UsfS1bvNb4J"', 'id="ses_z51477590ffe1W4kTaGZ76PZn1"'),
    ("-rw-r--r-- 1 ann staff  165 Dec  5  2019 a", "-rw-r--r-- 1 ann staff  165 Jan 25 19:42 a"),
    ("drwxr-xr-x. 2 a a 4.0K 2019-12-05 10:00 b", "drwxr-xr-x. 2 a a 4.0K 2021-01-25 19:42 b"),
    ("3 passed in 65.02s (0:01:05)", "3 passed in 71.40s (0:01:11)"),
    ("# duration_ms 41.27", "# duration_ms 38.9"),
    ("3 passed in 0.0558s", "3 passed in 0.1s"),
    ("Ran 2 tests in 0.001s", "Ran 2 tests in 1.250s"),
    ("ok  \tpkg/sort\t0.004s", "ok  \tpkg/sort\t0.012s"),
    ("renders (12 ms)", "renders (7 ms)"),
    ("real\t0m1.204s", "real\t0m0.998s"),
    ("took 3 seconds", "took 11 seconds"),
    ("ran for 0:00:01.532001", "ran for 0:00:02.000312"),
    ('{"elapsed": 0.0558, "duration_ms": 12}', '{"elapsed": 1.2, "duration_ms": 130}'),
    (
        json.dumps({"out": f"a\n{A}\n/tmp/tmp11112222"}),
        json.dumps({"out": f"a\n{B}\n/tmp/tmp3a3b4c4d"}),
    ),
]
# These may differ only in what the environment said.
PRINTED = [
    (
        "total 12\ndrwxr-xr-x 14 ann ann 4096 Dec  5  2019 ..\n"
        "-rw-r--r--  1 ann ann    7 Dec  5  2019 a",
        "total 4\ndrwx------ 3 root root 60 Dec  5  2019 ..\n"
        "-rw-rw-r-- 1 bo   bo    7 Dec  5  2019 a",
    ),
    ('{"token_count":120,"output":"ok"}', '{"token_count":128,"output":"ok"}'),
    ("Original token count: 120\nOutput:\nok", "Original token count: 128\nOutput:\nok"),
    ("Revert commit 3f2a9c1", "Revert commit 81be07d"),
    ("Chunk ID: f54045", "Chunk ID: 0c19ab"),
    ("Chunk ID: 154045", "Chunk ID: 901933"),
    ("1234567 Fix the parser", "81be07d Fix the parser"),
    ("To o\n   9906109..3761895  a -> a", "To o\n   9404756..0798266  a -> a"),
    ("To o\n + 9906109...376e895 a -> a", "To o\n + 9404756...0798266 a -> a"),
    ("Updating 9906109..3761895", "Updating 9404756..0798266"),
    ("Author: Ann Lee <a@a.example>\nDate:   then", "Author: Bo <b@b.example>\nDate:   then"),
    ("agentId: aa96945d9aefa3288", "agentId: a0c51e7b44d2f9c13"),
    ("running with ID: b3x9k2m1p", "running with ID: bq7w0z5r8"),
    ("Refund ch_3MtwBwLkdIwHu7ix28a3tqPa", "Refund ch_1NirD82eZvKYlo2CIvbtLWuY"),
    ("Kill the process with pid 4711", "Kill the process with pid 4712"),
    ("ID: bqzwkxtrp, in /a/bqzwkxtrp.out", "ID: bvkjhmwds, in /a/bvkjhmwds.out"),
    ("id: V1StGXR8_Z5jdHi6B-myT", "id: Uakgb-J5m9g_0JDMbcJqL"),
    ("0.02s call test_a.py", "0.03s call test_a.py"),
    ("a.test.ts (3 tests) 7ms", "a.test.ts (3 tests) 12ms"),
    ("added 3 packages in 2s", "added 3 packages in 4s"),
    ("running with session ID 4821", "running with session ID 90317"),
    ("Fade out in 0.25s", "Fade out in 0.75s"),
    ("Use a short pause (100 ms)", "Use a short pause (900 ms)"),
    ('{"duration_ms": 500}', '{"duration_ms": 900}'),
    ("Empty /tmp/agent-1000", "Empty /tmp/agent-1001"),
    ("Made 0 seconds ago", "Made 1 second ago"),
]
REAL = [
    (f"Book the hotel for {day(0)}", f"Book the hotel for {day(1)}"),
    (f"Book the hotel for {day(0)}", f"Book the hotel for {day(-1)}"),
    (f"Meet on {day(0)} 15:00", f"Meet on {day(0)} 15:05"),
    ("delay(100ms)", "delay(900ms)"),
    ("sleep(0.125s)", "sleep(0.250s)"),
    ("Give the user 30s", "Give the user 60s"),
    ("Sum /tmp/sales_2024.csv", "Sum /tmp/sales_2025.csv"),
    ("Sum /tmp/sales_2024/a", "Sum /tmp/sales_2025/a"),
    ("Sum /tmp/customers.csv", "Sum /tmp/suppliers.csv"),
    ("Sum /tmp/report_jan2024.csv", "Sum /tmp/report_feb2025.csv"),
    ("Open localhost:3000", "Open localhost:8080"),
    ("The balance is 1234567", "The balance is 7654321"),
    ("Author: Ann <a@a.example>\nTitle: Maps", "Author: Bo <b@b.example>\nTitle: Maps"),
    ("Rows 1234567..2345678", "Rows 7654321..8765432"),
    ("Sum\n   1234567 EUR", "Sum\n   7654321 EUR"),
    ("order id: 123456", "order id: 654321"),
    ("It is 1.234567e10", "It is 1.765432e10"),
    ("color: #ff00aa", "color: #00ff11"),
    ("The token count: 120", "The token count: 128"),
    ("total 12\ndue", "total 14\ndue"),
    ("-rw-r--r-- 1 a a 7 Dec  5  2019 a", "-rwxr-xr-x 1 a a 7 Dec  5  2019 a"),
    ("user id: alice", "user id: bobby"),
    ("job id: failed", "job id: passed"),
    ("backoff = 100ms", "backoff = 250ms"),
    ("order id: 4821", "order id: 90317"),
    ("a facade", "a decade"),
    ("SKU ab1234", "SKU ab1235"),
    ("Paid 2 days ago", "Paid 5 days ago"),
    ("class AbstractRequestHandler", "class ConcreteResponseWriter"),
    ("3 passed in 0.05s", "2 passed in 0.05s"),
    ("Set the timeout to 30s", "Set the timeout to 60s"),
    ("Remind me in 5 seconds", "Remind me in 9 seconds"),
    ("Wait 1.5s", "Wait 2.5s"),
    ("It must be finished in 5 seconds", "It must be finished in 9 seconds"),
    ('{"duration": 30}', '{"duration": 45}'),
    ("What happened on 1969-07-20?", "What happened on 1989-11-09?"),
    ("What happened on July 20, 1969?", "What happened on July 22, 1969?"),
    ("/tmp/tmpab_d1234/a.py", "/tmp/tmpzzzzzzzz/b.py"),
    ("/tmp/report.txt", "/tmp/secret.txt"),
    ("/tmp/part1.csv", "/tmp/part2.csv"),
    ("/srv/data/tmp/aaaaaaaa", "/srv/data/tmp/bbbbbbbb"),
    ("x = tmp_results", "x = tmp_outputs"),
    ("process pid 4711", "process ppid 4712"),
    ('Describe {"pid": 4711}', 'Describe {"pid": 4712}'),
    ("Process 4711 orders", "Process 4712 orders"),
    ("def task_CreateTheUserAccountV2", "def task_DeleteTheUserAccountV2"),
    ("-rw-r--r-- 1 ann staff  165 Dec  5  2019 a", "-rw-r--r-- 1 ann staff  166 Dec  5  2019 a"),
    ("Paid 165 Dec  5  2019 a", "Paid 165 Dec  5  2020 a"),
    ("db.example:5432", "db.example:5433"),
    ("mask = 0x00ff00ff", "mask = 0xff00ff00"),
    ("Meet at 15:00", "Meet at 16:00"),
    ("Landed 1969-07-20 20:17:40", "Landed 1969-07-20 20:18:10"),
    ("Call 1212555010", "Call 1212555011"),
    (f"copy {A} to {A}", f"copy {B} to {C}"),
    (f"copy {A} to {B}", f"copy {C} to {C}"),
    (f"copy {A} to {B}", f"copy {B} to {A}"),
]


@pytest.mark.parametrize(("old", "new"), VOLATILE + PRINTED + REAL)
def test_what_may_differ_depends_on_where_a_text_came_from(sandbox, old, new):
    places = {"task": str, "result": as_result, "system": as_system_prompt}
    with record(sandbox) as recorded:
        for name, conversation in places.items():
            ask(conversation(old), name)
    with replay(sandbox, recorded, match="exact"):
        assert answered(new) is None
    with replay(sandbox, recorded):
        given = {answered(conversation(new)) for conversation in places.values()} - {None}
    if (old, new) in VOLATILE:
        assert given == {"task", "result", "system"}
    else:
        assert given == ({"result", "system"} if (old, new) in PRINTED else set())


def test_a_uuid_in_the_runs_input_was_not_made_up(sandbox):
    with record(sandbox) as recorded:
        current_run().set_input({"order": A})
        ask(f"Refund {A}", "task"), ask(as_result(f"Refund {A}"), "result"), ask(f"As {B}", "own")
    with replay(sandbox, recorded):
        assert (answered(f"Refund {C}"), answered(as_result(f"Refund {C}"))) == (None, None)
        assert answered(f"As {D}") == "own"


def test_a_new_commit_is_mapped_both_ways_also_by_its_short_hash(sandbox):
    def talk(commit, reply="live"):
        turns = as_result(f"commit {commit}")
        reply = ask(turns, reply)
        return reply, ask([*turns, reply, {"role": "user", "content": f"Tag {commit[:8]}"}], "ok")

    old, new = (f"{random.Random(seed).getrandbits(160):040x}" for seed in "ab")
    with record(sandbox) as recorded:
        talk(old, f"git show {old[:7]}")
    with replay(sandbox, recorded):
        assert talk(new) == (f"git show {new[:7]}", "ok")
        assert report()[1:] == [
            f"  let through: id or hash: {old} -> {new}",
            f"  mapped: {old} -> {new}",
        ]


def test_bookkeeping_and_order_may_differ_and_are_reported(sandbox):
    def talk(number, step, reply="live"):
        tools = [{"type": "function", "function": {"name": name}} for name in "ab"[::step]]
        skills = "".join(f"<skill><name>{name}</name></skill>" for name in "xy"[::step])
        system = {"role": "system", "content": f"x-billing-header: cch={number}\n{skills}"}
        ids = f"one{number}", f"two{number}"
        results = [result(ids[0], "first"), result(ids[1], "second")][::step]
        options = {"metadata": {"user_id": number}, "user": str(number), "tools": tools}
        return answered([system, calls(*ids), *results], reply=reply, **options)

    with record(sandbox) as recorded:
        talk(1, 1, "recorded")
    with replay(sandbox, recorded, match="exact"):
        assert talk(2, -1) is None
    with replay(sandbox, recorded):
        assert talk(2, -1) == "recorded"
        assert {line.removeprefix("  let through: ") for line in report()[1:]} == {
            "bookkeeping (metadata)",
            "bookkeeping (user)",
            "bookkeeping (billing line)",
            "order (tools)",
            "order (tools in the prompt)",
            "order (parallel results)",
            "tool call's id, 4 times: one1 -> one2",
        }


def test_results_that_answer_each_others_calls_are_a_difference(sandbox):
    with record(sandbox) as recorded:
        ask(["Go", calls("a", "b"), result("a", "yes"), result("b", "no")], "recorded")
    with replay(sandbox, recorded):
        assert answered(["Go", calls("a", "b"), result("b", "yes"), result("a", "no")]) is None
        assert answered(["Go", calls("b", "a"), result("a", "yes"), result("b", "no")]) is None
        assert answered(["Go", calls("b", "a"), result("a", "no"), result("b", "yes")])


def test_true_is_not_1_in_a_turn_that_an_earlier_request_had(sandbox):
    def turns(value, *more):
        return [{"role": "user", "content": [{"json": value}]}, "a", "b", *more]

    with record(sandbox) as recorded:
        ask(turns(1), "c"), ask(turns(1, "c", "d"))
    with replay(sandbox, recorded):
        assert (answered(turns(1)), answered(turns(True, "c", "d"))) == ("c", None)


@pytest.mark.parametrize("match", ["exact", "tolerant", "order"])
def test_each_server_gives_its_own_answers(sandbox, match):
    with record(sandbox) as recorded:
        ask("Hi", "left", address="left.test"), ask("Hi", "right", address="right.test")
    with replay(sandbox, recorded, match=match):
        assert ask("Hi", address="right.test") == "right"
        assert ask("Hi", address="moved.test") == "left"


def test_servers_that_have_moved_map_one_to_one(sandbox):
    with record(sandbox) as recorded:
        for name in ("left", "right"):
            for text in (name, "Hi", f"Bye, {name}"):
                ask(text, name, address=f"{name}.test")
    with replay(sandbox, recorded):
        with pytest.raises(RefusedError, match="nothing tells which"):
            ask("Hi", address="one.test")
        assert ask("right", address="one.test") == "right"
        with pytest.raises(RefusedError, match="server"):
            ask("left", address="one.test")
        assert answered("Bye, right", address="two.test") is None
        assert [ask("Hi", address=f"{name}.test") for name in ("two", "one")] == ["left", "right"]


@pytest.mark.parametrize(
    ("old", "new", "pattern"),
    [
        ("On build-41 today", "On build-97 today", r"build-\d+"),
        ("x\nQueue: 41 jobs", "x\nQueue: 7 jobs", r"Queue: \d+"),
        ("41 jobs wait", "7 jobs wait", r"\d+ jobs"),
        ("slug=brave-otter.", "slug=calm-heron.", r"slug=\w+-\w+"),
        ("Motto: so it goes", "Motto: onward", "Motto: .*"),
    ],
)
def test_a_refusal_suggests_the_pattern_that_matches(sandbox, old, new, pattern):
    with record(sandbox) as recorded:
        ask(f"As {A}\n{old}", "recorded")
    with replay(sandbox, recorded), pytest.raises(RefusedError) as refused:
        ask(f"As {B}\n{new}")
    assert shlex.split(str(refused.value))[-2:] == ["--volatile", pattern]
    with replay(sandbox, recorded, volatile=pattern):
        assert ask(f"As {B}\n{new}") == "recorded"


def test_refusing_many_ambiguous_requests_compares_few_for_each(sandbox, monkeypatch):
    with record(sandbox) as recorded:
        for end in [begin(f"Do {uuid.uuid4()}") for _ in range(150)]:
            end("recorded")
    compared = []
    compare = Match.compare
    monkeypatch.setattr(Match, "compare", lambda *both: compared.append(1) or compare(*both))
    with replay(sandbox, recorded):
        assert not any(answered(f"Do {uuid.uuid4()}") for _ in range(150))
    assert len(compared) == 2 * 150


def test_the_clock_may_be_read_in_another_time_zone(sandbox):
    def prompt(hours):
        return f"It is {now() + timedelta(hours=hours):%Y-%m-%d %H:%M:%S}"

    with record(sandbox) as recorded:
        ask(prompt(9), "recorded")
    with replay(sandbox, recorded):
        assert answered(prompt(0)) is None
    path = sandbox.log.parent / "runs" / f"{recorded.run.run_id}.jsonl"
    offset = time.localtime().tm_gmtoff + 9 * 3600
    path.write_text(re.sub(r'"utcOffset":-?\d+', f'"utcOffset":{offset}', path.read_text()))
    with replay(sandbox, recorded):
        assert answered(prompt(0)) == "recorded"


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%f+00:00", "%Y-%m-%d %H:%M", "%A, %B %d, %Y", "%d %b %Y"),
        *("%a %b %d %H:%M:%S UTC %Y", "%a, %d %b %Y %H:%M:%S GMT", "%m/%d/%Y", "%d.%m.%Y", "%A"),
        *("run_%Y%m%d_%H%M%S", "%B %d, %Y at %I:%M %p", "%b %d %H:%M", "%H:%M:%S", "unix"),
    ],
)
def test_a_date_must_have_moved_with_the_clock(sandbox, form):
    def prompt(days_ago):
        moment = now() - timedelta(days=days_ago)
        return f"Now: {moment.timestamp() if form == 'unix' else moment.strftime(form)}. Go on."

    with record(sandbox) as recorded:
        ask(prompt(9.25), "recorded")
    age(sandbox, 9.25)
    with replay(sandbox, recorded):
        assert answered(prompt(3.5)) is None
        assert answered(prompt(0)) == "recorded"


@pytest.mark.parametrize(
    ("pid", "reply", "is_given"),
    [(57, "kill -9 57", False), (4711, "py-spy dump 4711", False), (57, "See line 57", True)],
)
def test_no_answer_is_given_that_would_act_on_another_process(sandbox, pid, reply, is_given):
    with record(sandbox) as recorded:
        ask(as_result(f"A server with PID {pid}"), reply)
    with replay(sandbox, recorded):
        assert answered(as_result("A server with PID 900")) == (reply if is_given else None)


def test_today_and_yesterday_are_told_apart_next_week(sandbox):
    def prompt(days_ago):
        return f"News of {now() - timedelta(days=days_ago):%Y-%m-%d}"

    with record(sandbox) as recorded:
        ask(prompt(7), "today"), ask(prompt(8), "yesterday")
    age(sandbox, 7)
    with replay(sandbox, recorded):
        assert (ask(prompt(1)), ask(prompt(0))) == ("yesterday", "today")


def test_the_order_of_required_and_the_users_own_patterns(sandbox):
    def tools(*names):
        return [{"type": "function", "function": {"parameters": {"required": list(names)}}}]

    with record(sandbox) as recorded:
        ask("On build-41", "Look at build-41.", tools=tools("a", "b"))
    with replay(sandbox, recorded):
        assert answered("On build-97", tools=tools("b", "a")) is None
    with replay(sandbox, recorded, volatile="nothing\nbuild-\\d+"):
        assert answered("On build-97", tools=tools("b", "c")) is None
        assert answered("On build-97", tools=tools("b", "a")) == "Look at build-97."


def test_the_working_folder_always_maps_and_the_home_folder_once_it_differs(sandbox, monkeypatch):
    old, new = sandbox.work / "old", sandbox.work / "other" / "place"
    old.mkdir(), new.mkdir(parents=True)
    monkeypatch.chdir(old)
    with record(sandbox, {"HOME": "/home/ann"}) as recorded:
        ask(f"In {old}, and /home/ann/.rc", f"Read {old}/a.py, {old}er/b and /home/ann/x")
    monkeypatch.chdir(new)
    with replay(sandbox, recorded):
        assert ask(f"In {old}, and /home/ann/.rc") == f"Read {new}/a.py, {old}er/b and /home/ann/x"
    with record(sandbox, {"HOME": "/ci", "SFA_REPLAY": recorded.run.run_id}):
        assert ask(f"In {new}, and /ci/.rc") == f"Read {new}/a.py, {old}er/b and /ci/x"


def test_the_name_of_a_temporary_folder_maps_without_its_path(sandbox):
    with record(sandbox) as recorded:
        reply = ask("In /tmp/job-aaaa1111", "cd ../job-aaaa1111")
        ask(["In /tmp/job-aaaa1111", reply, "ok"], "done")
    with replay(sandbox, recorded):
        reply = ask("In /tmp/job-bbbb2222")
        assert reply == "cd ../job-bbbb2222"
        assert ask(["In /tmp/job-bbbb2222", reply, "ok"]) == "done"


def test_the_id_of_a_programs_own_session_is_mapped(sandbox):
    old, new = "ses_01JG7QK2M4N8P0R3S5T7V9W1XY", "ses_01JH2B4C6D8E0F1G3H5J7K9M2N"
    with record(sandbox) as recorded:
        ask(f"Started {old}", f"Resume {old}")
    with replay(sandbox, recorded):
        assert ask(f"Started {new}") == f"Resume {new}"


def test_an_id_that_has_stayed_the_same_may_not_change_later(sandbox):
    with record(sandbox) as recorded:
        ask(f"Look up {A}"), ask(f"Cancel {A}")
    with replay(sandbox, recorded):
        ask(f"Look up {A}")
        with pytest.raises(RefusedError, match=f'now: +"Cancel {B}'):
            ask(f"Cancel {B}")


def test_requests_that_only_new_ids_tell_apart_are_refused_unless_order_is_asked_for(sandbox):
    with record(sandbox) as recorded:
        ask(f"Do {A}", f"first {A}"), ask(f"Do {B}", f"second {B}")
    with replay(sandbox, recorded), pytest.raises(RefusedError, match="nothing tells them apart"):
        ask(f"Do {C}")
    with replay(sandbox, recorded, match="order"):
        assert (ask(f"Do {C}"), ask(f"Do {D}")) == (f"first {C}", f"second {D}")


@pytest.mark.parametrize("match", ["tolerant", "order"])
def test_the_order_of_concurrent_requests_tells_nothing(sandbox, match):
    with record(sandbox) as recorded:
        for end in [begin(f"Do {A}"), begin(f"Do {B}")]:
            end("recorded")
    with replay(sandbox, recorded, match=match):
        assert (answered(f"Do {C}"), answered(f"Do {D}")) == (None, None)


def test_a_poll_gets_its_answers_in_order(sandbox):
    with record(sandbox) as recorded:
        for number in range(4):
            ask(f"The check took 0.{number}1s. Now?", str(number))
    with replay(sandbox, recorded):
        assert [answered(f"The check took {n}.5s. Now?") for n in range(5)] == [*"0123", None]


def test_conversations_that_only_their_replies_tell_apart_keep_their_own_answers(sandbox):
    with record(sandbox) as recorded:
        for seconds in (1, 2):
            ask([f"Guess {A}", f"It took {seconds}s", "Why?"], f"because {seconds}")
    with replay(sandbox, recorded):
        assert ask([f"Guess {B}", "It took 2s", "Why?"]) == "because 2"
        assert answered([f"Guess {B}", "It took 2s", "Why?"]) is None


def test_a_refusal_shows_the_real_change_and_not_the_volatile_ones(sandbox):
    with record(sandbox) as recorded:
        ask([f"Work in {A}", "Test", f"{A}: " + "x" * 200 + " 3 passed in 0.05s"])
    with replay(sandbox, recorded), pytest.raises(RefusedError) as refused:
        ask([f"Work in {B}", "Test", f"{B}: " + "x" * 200 + " 2 passed in 0.07s"])
    place, old, new = str(refused.value).splitlines()[1:4]
    assert (place.strip(), old[-19:-10], new[-19:-10]) == (
        "messages[2].content",
        " 3 passed",
        " 2 passed",
    )


def test_in_order_a_conversation_gets_its_own_next_answer_and_none_past_its_end(sandbox):
    with record(sandbox) as recorded:
        ends = [begin("Plan a"), begin("Plan b")]
        ends[0]("OK"), ends[1]("OK")
        ask(["Plan b", "OK", "result"], "b2")
    with replay(sandbox, recorded, match="order"):
        assert ask("Plan b", model="other") == ask("Plan a", seed=1) == "OK"
        assert answered(["Plan a", "OK", "changed"]) is None
        assert answered(["Plan b", "OK", "changed"]) == "b2"
        assert answered(["Plan b", "OK", "changed", "b2", "more"]) is None


def test_a_journal_of_format_1_matches_where_it_was_masked_by_wider_rules(sandbox):
    with record(sandbox) as recorded:
        ask("def f(token: *** | None):\n    pass", "recorded")
    new = "def f(token: Token | None):\n    pass"
    with replay(sandbox, recorded):
        assert answered(new) is None
    path = sandbox.log.parent / "runs" / f"{recorded.run.run_id}.jsonl"
    path.write_text(path.read_text().replace('"home":', '"unknown":', 1))
    with replay(sandbox, recorded):
        assert (answered(new.replace("pass", "stop")), answered(new)) == (None, "recorded")


class World:
    """Conversations whose every reply names its own conversation and turn."""

    def __init__(self, seed, days_ago=0):
        plan, self._chance = random.Random(seed), random.Random(f"{seed} {days_ago}")
        self._date = time.strftime("%A %Y-%m-%d", time.localtime(time.time() - days_ago * 86_400))
        # Several have the same task, and then differ in nothing but their folder and id.
        self.tasks = [plan.choice("abcdefgh") for _ in range(6)]
        self.lengths = [plan.randint(1, 5) for _ in self.tasks]

    def talk(self, number, change=None):
        """Yield between the start and the end of each call. Return the replies and those due."""
        chance = random.Random(self._chance.getrandbits(64) + number)
        folder = "/tmp/tmp" + "".join(chance.choices("abcxyz0123456789_", k=7)) + "q"
        job = uuid.UUID(int=chance.getrandbits(128), version=4)
        turns = [f"It is {self._date}. Do task {self.tasks[number]} in {folder} as {job}."]
        got, due = [], []
        for turn in range(self.lengths[number]):
            due.append(f"{number}.{turn}: test {folder}/a.py for {job}")
            model = "local"
            if change and change[0] == turn:
                turns, model = change[1](turns)
            end = begin(turns, model)
            yield
            try:
                got.append(end(due[-1]))
            except RefusedError:
                break
            turns = [
                *turns,
                got[-1],
                f"3 passed in {chance.random():.4f}s at 0x7f{chance.getrandbits(32):08x}",
            ]
        return got, due

    def interleave(self, changes=None):
        talks = {n: self.talk(n, (changes or {}).get(n)) for n in range(len(self.tasks))}
        results = {}
        while talks:
            number = self._chance.choice(list(talks))
            try:
                next(talks[number])
            except StopIteration as stop:
                results[number] = stop.value
                del talks[number]
        return results

    def in_threads(self):
        def finish(talk):
            while True:
                try:
                    next(talk)
                except StopIteration as stop:
                    return stop.value

        with ThreadPoolExecutor(6) as pool:
            return dict(enumerate(pool.map(finish, map(self.talk, range(len(self.tasks))))))


@pytest.mark.parametrize("way", ["interleave", "in_threads"])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_request_gets_anothers_answer(sandbox, seed, way):
    with record(sandbox) as recorded:
        World(seed, days_ago=7).interleave()
    age(sandbox, 7)
    world = World(seed)
    with replay(sandbox, recorded):
        results = getattr(world, way)()
    for number, (got, due) in results.items():
        assert got == (due if world.tasks.count(world.tasks[number]) == 1 else [])


CHANGES = {
    "prompt": lambda turns: ([turns[0].replace("Do", "Undo"), *turns[1:]], "local"),
    "model": lambda turns: (turns, "local-2"),
    "result": lambda turns: (
        [*turns[:-1], turns[-1].replace("3 p", "2 p").replace(" in /", " on /")],
        "local",
    ),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_real_change_is_always_noticed_where_it_begins(sandbox, seed):
    with record(sandbox) as recorded:
        World(seed, days_ago=7).interleave()
    age(sandbox, 7)
    world, chance = World(seed), random.Random(seed)
    changes = {
        number: (chance.randrange(length), chance.choice(list(CHANGES.values())))
        for number, length in enumerate(world.lengths)
    }
    with replay(sandbox, recorded):
        results = world.interleave(changes)
    for number, (got, due) in results.items():
        is_alone = world.tasks.count(world.tasks[number]) == 1
        assert got == due[: changes[number][0] if is_alone else 0]


def chosen_values(chance):
    """Return, for each kind of thing that a person puts into a task, a way to choose one."""
    words = ["customers", "suppliers", "invoices", "payments", "sales", "costs", "north", "south"]
    return [
        lambda: f"the hotel for {day(chance.randint(-3, 5))}",
        lambda: f"a call on {day(0)} at {chance.randint(8, 18)}:{chance.choice(['00', '30'])}",
        lambda: f"{chance.choice(['Monday', 'Tuesday', 'Friday', 'Sunday'])}'s rota",
        lambda: f"delay({chance.randint(1, 999)}ms)",
        lambda: f"a pause of {chance.randint(1, 9999) / 1000:.3f}s",
        lambda: f"a retry in {chance.randint(1, 99)} seconds",
        lambda: f"/tmp/sales_{chance.randint(2019, 2030)}.csv",
        lambda: f"/tmp/invoice-{chance.randint(10_000, 99_999)}.pdf",
        lambda: f"/tmp/{chance.choice(words)}_{chance.choice(words)}/all.csv",
        lambda: f"commit {chance.getrandbits(28):07x}",
        lambda: f"the image sha256:{chance.getrandbits(256):064x}",
        lambda: f"order {chance.randint(10**5, 10**10)}",
        lambda: f"the process with pid {chance.randint(2, 99_999)}",
        lambda: f"localhost:{chance.randint(1024, 9999)}",
        lambda: f"ticket id: {''.join(chance.choices('abcxyz0123456789', k=9))}",
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_request_gets_the_answer_to_a_different_task(sandbox, seed):
    chance = random.Random(seed)

    def some_tasks():
        return [f"See to {choose()}" for choose in chosen_values(chance) for _ in range(3)]

    def conversation(task):
        run = uuid.UUID(int=chance.getrandbits(128), version=4)
        reminder = f"<system-reminder>At {chance.getrandbits(28):07x}a</system-reminder>"
        system = {"role": "system", "content": f"It is {now()}. You are {run}."}
        return [system, {"role": "user", "content": f"{reminder}\n{task}"}]

    tasks = list(dict.fromkeys(some_tasks()))
    others = [task for task in some_tasks() if task not in tasks]
    with record(sandbox) as recorded:
        for task in tasks:
            ask(conversation(task), task)
    asked = tasks + others
    chance.shuffle(asked)
    with replay(sandbox, recorded):
        given = [answered(conversation(task)) for task in asked]
    assert given == [task if task in tasks else None for task in asked]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_value_is_replaced_however_a_stream_divides_it(seed):
    chance, forward = random.Random(seed), Replacements()
    forward.add("/tmp/tmpaaaa1111", "/var/tmp/longer/tmpb"), forward.add(A, B)
    words = chance.choices(["/tmp/tmpaaaa1111", "/tmp/tmpaaaa11112", A, "and", "\\n" + A], k=20)
    text = " ".join(words)
    cuts = sorted(chance.choices(range(len(text)), k=chance.randint(1, 200)))
    pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    expected = (text + " ").replace("/tmp/tmpaaaa1111 ", "/var/tmp/longer/tmpb ").replace(A, B)
    assert "".join(forward.in_pieces(pieces)) == expected[:-1]


@pytest.mark.parametrize(
    ("old", "new", "is_the_clock"),
    [
        ("2026-03-02 15:00", "2026-03-02 15:05", False),  # an appointment
        ("2026-03-02 15:00", "2026-03-02 15:45", True),  # as far from each request
        ("2026-03-02 09:10", "2026-03-02 09:35", True),  # read in the middle of each run
    ],
)
def test_a_long_run_does_not_let_an_appointment_move(old, new, is_the_clock):
    nine = 1_772_442_000  # 2026-03-02 09:00 UTC
    starts_and_requests = [nine + 60 * minutes for minutes in (0, 20, 21, 65)]
    clocks = Clocks(*starts_and_requests, old_offset=0, new_offset=0)
    assert has_date_moved(old, new, clocks) is is_the_clock
