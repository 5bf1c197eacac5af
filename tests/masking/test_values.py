import collections
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import uuid

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._base.text import to_json
from sfa_logging._masking import values
from sfa_logging._masking.text import has_hint
from sfa_logging._masking.values import clean, summarize
from sfa_logging._writing import LARGEST_META, fit_meta


class Colour(str, enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Client:
    url: str
    since: datetime.date
    hidden: str = dataclasses.field(default="private", repr=False)


class Reply(pydantic.BaseModel):
    text: str
    hidden: str = pydantic.Field("private", repr=False)
    key: pydantic.SecretStr = pydantic.SecretStr("private")


class Unprintable:
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


class Shifty(dict):
    def items(self):
        raise RuntimeError


CASES = [
    (datetime.datetime(2026, 2, 21, 14, 30), "2026-02-21T14:30:00"),
    (Colour.RED, "red"),
    (b"bytes", "Ynl0ZXM="),
    (KeyError("x"), "KeyError: 'x'"),
    (decimal.Decimal("1.10"), "1.10"),
    (pathlib.PurePosixPath("/a"), "/a"),
    (uuid.UUID(int=0), "00000000-0000-0000-0000-000000000000"),
    ({3}, [3]),
    ((1, 2), [1, 2]),
    (collections.Counter("aa"), {"a": 2}),
    (collections.ChainMap({"password": "x"}), {"password": "***"}),
    (Client("u", datetime.date(2026, 1, 2)), {"url": "u", "since": "2026-01-02"}),
    (Reply(text="hi"), {"text": "hi", "key": "**********"}),
    ({1: "a", "1": "b", None: "c", (1, 2): "d"}, {"1": "a", "1#1": "b", "null": "c", "[1,2]": "d"}),
    ([float("nan"), float("-inf"), 1.5], [None, None, 1.5]),
    (10**5000, "[integer of 16610 bits]"),
    (Unprintable(), "__could_not_encode__"),
    (Shifty(), "[unprintable Shifty]"),
]


@pytest.mark.parametrize(("value", "expected"), CASES, ids=range(len(CASES)))
def test_only_the_odd_value_is_replaced(value, expected):
    assert clean({"before": 1, "odd": value, "after": 2}) == {
        "before": 1,
        "odd": expected,
        "after": 2,
    }


def test_cycle_is_cut_but_a_shared_value_is_not():
    shared, cycle = [1], []
    cycle.append(cycle)

    assert clean([shared, shared, cycle]) == [[1], [1], ["[circular reference]"]]


def test_nesting_past_the_limit_is_replaced():
    deep = "bottom"
    for _ in range(5000):
        deep = [deep]

    limit = values.DEEPEST_NESTING
    assert to_json(clean(deep)) == "[" * limit + '"[nested too deeply]"' + "]" * limit


def test_items_past_the_limit_are_counted():
    assert values.snapshot([list(range(10)), 1], most_items=4) == [
        [0, 1, 2, "[7 more cut]"],
        "[1 more cut]",
    ]


def test_summary_of_a_value_that_unfolds_exponentially():
    value = "x"
    for _ in range(60):
        value = [value, value]

    assert summarize(value).endswith("...")


@pytest.mark.parametrize("letter", "aé世🎉")
def test_summary_is_cut_after_500_characters(letter):
    assert summarize(letter * 500) == letter * 500
    assert summarize(letter * 501) == summarize(letter * 5_000_000) == letter * 497 + "..."


def test_text_stays_readable_but_cannot_split_a_line():
    assert to_json("é世 \x85\u2028\u2029\n \ud800 🎉") == '"é世 \\u0085\\u2028\\u2029\\n \ufffd 🎉"'


any_text = st.text(st.characters())
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text | st.binary() | st.dates(),
    lambda inner: st.lists(inner) | st.dictionaries(any_text | st.integers() | st.floats(), inner),
    max_leaves=20,
)


@given(anything)
def test_any_value_becomes_one_line_of_strict_json(value):
    line = to_json(clean(value))

    assert len(line.splitlines()) == 1
    json.loads(line.encode(), parse_constant=pytest.fail)
    assert len(summarize(value)) <= 500


@given(anything)
def test_a_snapshot_cleans_to_the_same_as_its_original(value):
    assert clean(values.snapshot(value)) == clean(value)


@given(
    st.dictionaries(
        st.text(max_size=30).filter(lambda key: not has_hint(key)),
        st.tuples(st.sampled_from('a"世\n'), st.integers(0, 30_000)),
        max_size=8,
    )
)
def test_meta_fits_its_limit_and_small_values_stay_whole(sizes):
    meta = {key: letter * count for key, (letter, count) in sizes.items()}

    fitted = fit_meta(meta)

    assert len(to_json(fitted).encode()) <= LARGEST_META
    for original, kept in zip(meta.values(), fitted.values(), strict=True):
        assert kept == original or (len(original) > 500 and kept.endswith("..."))


def test_meta_with_too_many_keys_says_how_many_are_left_out():
    fitted = fit_meta({f"key {number}": number for number in range(5000)})

    assert LARGEST_META - 100 < len(to_json(fitted)) <= LARGEST_META
    assert fitted["..."] == f"[{5000 - len(fitted) + 1} more cut]"
