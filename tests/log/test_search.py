"""The fast paths against a reader that parses every line."""

import json
import random
import tempfile
from datetime import datetime, timedelta, timezone
from pathlib import Path
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from sfa_logging import History
from sfa_logging._log import search
from tests.support.records import append, line, record

WORDS = ["ab", "AB", "abc", "a/b", 'a"b', "a\\b", "a\nb", "é", "É", "世界", "🎉", "ok", "O\u212a"]
WORDS += ["İx", "i", "\u2028", "exitCode", '"agent":"ab"', "\\u0061b", "a b", "<ab>"]
NEW_YEAR = datetime(2026, 1, 1, tzinfo=timezone.utc)
STEPS = [0, 0.001, 0.999, 1, 9, 10, 60, 3600, 86_400, 40 * 86_400, 400 * 86_400]
MOMENTS = [NEW_YEAR + timedelta(seconds=sign * step) for step in STEPS for sign in (1, -1)]


def spell(value, chance, habits):
    """Write JSON in any of the ways that the standard allows."""
    gap = habits["gap"]
    if isinstance(value, dict):
        pairs = [(spell(key, chance, habits), spell(value[key], chance, habits)) for key in value]
        chance.shuffle(pairs)
        return "{" + ",".join(key + chance.choice([":", gap]) + text for key, text in pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(spell(item, chance, habits) for item in value) + "]"
    if isinstance(value, str):
        return '"' + "".join(spell_character(char, chance, habits) for char in value) + '"'
    return chance.choice(["{}", "{}", "{}.0", "{}e0"]).format(value)


def spell_character(char, chance, habits):
    if chance.random() >= habits["escaping"]:
        return json.dumps(char, ensure_ascii=False)[1:-1]
    if char == "/" and chance.random() < 0.5:
        return "\\/"
    units = char.encode("utf-16-be").hex(" ", 2).split()
    return "".join("\\u" + chance.choice([unit, unit.upper()]) for unit in units)


def any_timestamp(chance):
    zone = timezone(timedelta(hours=chance.choice([0, 0, 0, 14, -12])))
    moment = chance.choice(MOMENTS).astimezone(zone)
    precision = chance.choice(["seconds", "milliseconds", "microseconds"])
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def any_line(chance, is_flawless):
    def decoys():
        return {
            "timestamp": any_timestamp(chance),
            "agent": chance.choice(WORDS),
            "sessionId": chance.choice(WORDS),
            "exitCode": chance.choice([0, 0, 1, 10, -1]),
        }

    fields = record(**decoys(), inputSummary="".join(chance.sample(WORDS, 2)), meta=decoys())
    habits = {"escaping": chance.choice([0, 0, 0.05, 1]), "gap": chance.choice([":", ": ", "\t:"])}
    text = spell(fields, chance, habits)
    if chance.random() < 0.1:  # Of two equal keys, the last counts.
        text = spell(decoys(), chance, habits)[:-1] + "," + text[1:]
    whole = text.encode()
    torn = [] if is_flawless else [whole[: chance.randrange(len(whole))], whole + b"," + whole]
    return chance.choice([whole] * 6 + [whole + b"\r", b"", *torn])


def read_plainly(content):
    records, broken = [], 0
    for text in filter(bytes.strip, content.split(b"\n")):
        try:
            records.append(json.loads(text))
        except ValueError:
            broken += 1
    return records[::-1], broken


def ended(fields):
    return datetime.fromisoformat(fields["timestamp"].replace("Z", "+00:00"))


def searched(fields):
    meta = fields["meta"]
    own = [fields["agent"], fields["inputSummary"], fields["outputSummary"]]
    return [*own, meta["agent"], meta["sessionId"], meta["timestamp"]]


CONDITIONS = {
    "agent": (WORDS, lambda fields, name: fields["agent"] == name),
    "session": (WORDS, lambda fields, name: fields["sessionId"] == name),
    "failed": ([True, False], lambda fields, failed: bool(fields["exitCode"]) == failed),
    "since": (MOMENTS, lambda fields, moment: ended(fields) >= moment),
    "until": (MOMENTS, lambda fields, moment: ended(fields) <= moment),
    "text": (WORDS, lambda fields, text: any(text.lower() in t.lower() for t in searched(fields))),
}


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([97, 1000, 256 * 1024]), st.booleans())
def test_no_fast_path_changes_an_answer(seed, block, is_flawless):
    chance = random.Random(seed)
    content = b"\n".join(any_line(chance, is_flawless) for _ in range(40))
    records, broken = read_plainly(content)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(search, "BLOCK", block),
    ):
        history = History(append(Path(folder, "executions.jsonl"), content))
        assert [entry.record for entry in history.find()] == records
        assert history.skipped_lines == broken
        for _ in range(40):
            names = chance.sample(list(CONDITIONS), chance.choice([1, 1, 2, 3]))
            asked = {name: chance.choice(CONDITIONS[name][0]) for name in names}
            expected = [
                fields
                for fields in records
                if all(CONDITIONS[name][1](fields, value) for name, value in asked.items())
            ]
            assert [entry.record for entry in history.find(**asked)] == expected, asked


@given(st.lists(st.binary(max_size=30) | st.sampled_from([b"\n", b'{"agent":"a"}', b"\\u"])))
def test_no_bytes_make_the_reader_raise_or_hide_a_good_line(pieces):
    with tempfile.TemporaryDirectory() as folder:
        history = History(append(Path(folder, "log"), record("a"), *pieces, b"\n", record("a")))
        assert len(list(history.find())) == len(list(history.find(agent="a", text="A"))) == 2


def test_broken_lines_that_would_parse_together_stay_broken(tmp_path):
    whole = line(record())[:-1]
    halves = [whole[:-1] + b',"x":[1\n', b"2]}\n", whole + b",0," + whole + b"\n"]
    history = History(append(tmp_path / "log", *halves))
    assert (list(history.find()), history.skipped_lines) == ([], 3)


def test_only_lines_that_can_match_are_parsed(tmp_path):
    others = [record("other", end=-5, sessionId="s", outputSummary="\x1b <b> é")] * 50
    wanted = record("zap", exitCode=1, inputSummary="Needle")
    history = History(append(tmp_path / "log", *others, wanted, *others))
    queries = [{"agent": "zap"}, {"session": "session-1"}, {"failed": True}, {"text": "NEEDLE"}]
    for query in [*queries, {"since": "2026-02-21T12:00:00Z"}]:
        with mock.patch.object(search, "parse_line", wraps=search.parse_line) as parse:
            assert [entry.record for entry in history.find(**query)] == [wanted]
        assert parse.call_count == 1, query
