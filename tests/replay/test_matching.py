import json
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta

import pytest

from sfa_logging._replay.mapping import Replacements
from tests.support.llm_calls import FREE, recording
from tests.support.replays import RefusedError, age, ask, begin

A, B, C, D = (
    str(uuid.UUID(int=random.Random(seed).getrandbits(128), version=4)) for seed in "abcd"
)
SEEDS = range(12)


def record(sandbox, env=None):
    return recording(sandbox, {**FREE, **(env or {})})


def replay(sandbox, recorded, **flags):
    env = {f"SFA_REPLAY_{name.upper()}": value for name, value in flags.items()}
    return record(sandbox, {"SFA_REPLAY": recorded.run.run_id, **env})


def answered(turns, **options):
    with suppress(RefusedError):
        return ask(turns, **options)


VOLATILE = [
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
REAL = [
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
    ("Refund ch_3MtwBwLkdIwHu7ix28a3tqPa", "Refund ch_1NirD82eZvKYlo2CIvbtLWuY"),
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


@pytest.mark.parametrize(("old", "new"), VOLATILE + REAL)
def test_a_volatile_value_may_differ_and_no_other(sandbox, old, new):
    with record(sandbox) as recorded:
        ask(old, "recorded")
    with replay(sandbox, recorded, match="exact"):
        assert answered(new) is None
    with replay(sandbox, recorded):
        assert answered(new) == ("recorded" if (old, new) in VOLATILE else None)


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
        moment = datetime.now() - timedelta(days=days_ago)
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
        ask(f"A server with PID {pid}", reply)
    with replay(sandbox, recorded):
        assert answered("A server with PID 900") == (reply if is_given else None)


def test_today_and_yesterday_are_told_apart_next_week(sandbox):
    def prompt(days_ago):
        return f"News of {datetime.now() - timedelta(days=days_ago):%Y-%m-%d}"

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
    place, old, new = str(refused.value).splitlines()[1:]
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
