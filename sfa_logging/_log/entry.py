"""One run, as its line in the execution log tells it, and the lines that tell of none.

Other writers' lines are read leniently: a byte-order mark, CRLF, the order of keys, unknown keys,
time zones and numbers written as ``3.0`` or ``"3"`` change no answer.
"""

from __future__ import annotations

import re
from datetime import datetime
from operator import itemgetter
from typing import Any

from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import as_text
from sfa_logging._base.times import parse_timestamp
from sfa_logging._masking.parsing import DECODER, nests_deeper_than

BUDGET_REFUSALS_KEY = "budgetRefusals"
LONGEST_CHAIN = 1000
LONGEST_LINE = MEGABYTE
DEEPEST_NESTING = 500
TOO_LONG = f"it is longer than {LONGEST_LINE // MEGABYTE} MB"
_TOO_DEEP = f"it nests more than {DEEPEST_NESTING} levels deep"
_SHORTEST_TOO_DEEP = 2 * DEEPEST_NESTING  # characters
_LARGEST_NUMBER = 2**53
_LONGEST_QUOTED = 50
_required_fields = itemgetter(
    "timestamp", "agent", "sessionId", "exitCode", "durationMs", "depth", "callChain"
)


class Entry:
    """One run, with the fields of its line in snake case. `History` gives these::

        for entry in History().find(agent="translator", failed=True):
            print(entry.timestamp, entry.exit_code, entry.output_summary)

    Its attributes are `agent`, `exit_code`, `duration_ms`, `depth`, `call_chain`, `session_id`,
    `meta` and `timestamp`, which is when the run ended, as an aware datetime in UTC. `record` is
    the whole line, with unknown keys too.
    """

    __slots__ = (
        "agent",
        "call_chain",
        "depth",
        "duration_ms",
        "exit_code",
        "meta",
        "record",
        "session_id",
        "timestamp",
    )

    def __init__(self, record: dict[str, Any]) -> None:
        """Raises `ValueError` if `timestamp`, `agent` or `exitCode` is missing, or any is odd."""
        try:  # Nearly every line is as we write it, and checking that is quicker than reading it.
            timestamp, agent, session, code, duration, depth, chain = _required_fields(record)
            is_plain = (
                type(code) is type(duration) is type(depth) is int
                and 0 <= code < _LARGEST_NUMBER
                and 0 <= duration < _LARGEST_NUMBER
                and 0 <= depth < _LARGEST_NUMBER
                and type(chain) is list
                and 0 < len(chain) <= LONGEST_CHAIN
                and "".join((timestamp, agent, session, *chain)).isascii()
            )
        except (KeyError, TypeError):
            is_plain = False
        if not is_plain:
            timestamp, agent, session, code, duration, depth, chain = _lenient_fields(record)
            numbers = {"exitCode": code, "durationMs": duration, "depth": depth}
            record = {key: numbers.get(key, value) for key, value in record.items()}
        self.record = record
        self.timestamp: datetime = parse_timestamp(timestamp)
        self.agent: str = agent
        self.exit_code: int = code
        self.duration_ms: int = duration
        self.depth: int = depth
        self.session_id: str = session
        self.call_chain: list[str] = chain
        meta = record.get("meta")
        self.meta: dict[str, Any] = meta if type(meta) is dict else {}

    @property
    def version(self) -> str:
        """The agent's version, such as ``"1.4.0"``, or ``"unknown"``."""
        return self._field_as_text("version") or "unknown"

    @property
    def input_summary(self) -> str:
        """The masked start of the run's input, such as ``"--lang de notes.txt"``."""
        return self._field_as_text("inputSummary")

    @property
    def output_summary(self) -> str:
        """The masked start of the run's output, or why it failed, such as ``"KeyError: 'id'"``."""
        return self._field_as_text("outputSummary")

    @property
    def failed(self) -> bool:
        """Whether the exit code is not 0, as in ``sum(entry.failed for entry in entries)``."""
        return self.exit_code != 0

    @property
    def is_replay(self) -> bool:
        """Whether the run only replayed another. One that went on to call a model is real.

        To leave replays out: ``[entry for entry in entries if not entry.is_replay]``.
        """
        return is_replay(self.meta)

    @property
    def start_time(self) -> float:
        """When the run began, in Unix seconds, as in ``time.time() - entry.start_time``."""
        return self.end_time - self.duration_ms / 1000

    @property
    def end_time(self) -> float:
        """`timestamp` in Unix seconds, as in ``time.time() - entry.end_time``."""
        return self.timestamp.timestamp()

    @property
    def run_id(self) -> str | None:
        """The id for ``history.load(entry.run_id)``; None unless the run was recorded."""
        return self._id("runId")

    @property
    def parent_run_id(self) -> str | None:
        """The id of the recorded run that started it, for ``history.load(entry.parent_run_id)``."""
        return self._id("parentRunId")

    @property
    def input_tokens(self) -> int | None:
        """What its own LLM calls read, such as ``1200``, without subagents; None if unknown."""
        return self._count("inputTokens")

    @property
    def output_tokens(self) -> int | None:
        """What its own LLM calls wrote, such as ``85``, without subagents; None if unknown."""
        return self._count("outputTokens")

    @property
    def cost(self) -> float | None:
        """US dollars for its own calls, leaving out `unpriced_calls`; None if unknown.

        For a total: ``sum(entry.cost or 0 for entry in entries)``.
        """
        value = self.meta.get("costUsd")
        if type(value) is float and 0 <= value < _LARGEST_NUMBER:
            return value
        return _amount(value)

    @property
    def unpriced_calls(self) -> int:
        """How many calls have no known price. ``0`` means that `cost` leaves none out."""
        return self._count("unpricedCalls") or 0

    def _field_as_text(self, key: str) -> str:
        value = self.record.get(key)
        if value is None:
            return ""
        return encodable(as_text(value))

    def _id(self, key: str) -> str | None:
        """Return an id in `meta`; None if it is missing or no text."""
        value = self.meta.get(key)
        if value and type(value) is str:
            return encodable(value)
        return None

    def _count(self, key: str) -> int | None:
        """Return a whole number in `meta`; None if it is missing or makes no sense."""
        value = self.meta.get(key)
        if value is None or (type(value) is int and 0 <= value < _LARGEST_NUMBER):
            return value
        amount = _amount(value)
        if amount is None:
            return None
        return round(amount)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Entry):
            return NotImplemented
        return self.record == other.record

    def __hash__(self) -> int:
        return hash((self.timestamp, self.agent, self.session_id))

    def __repr__(self) -> str:
        return f"<Entry {self.agent!r} exit {self.exit_code} at {self.timestamp.isoformat()}>"


def began_as_a_replay(meta: dict[str, Any]) -> bool:
    """Tell by its `meta` whether a run was started from a record, even if it then went live."""
    return "replayOf" in meta or "live" in _replay_counts(meta)  # A killed one has only the count.


def is_replay(meta: dict[str, Any]) -> bool:
    """Tell by its `meta` whether a run only replayed another, and called no model."""
    return began_as_a_replay(meta) and not _replay_counts(meta).get("live")


def had_a_refusal(meta: dict[str, Any]) -> bool:
    """Tell by its `meta` whether a replay or a budget refused a run a request."""
    return bool(meta.get(BUDGET_REFUSALS_KEY) or _replay_counts(meta).get("refused"))


def left_answers_unused(meta: dict[str, Any]) -> bool:
    """Tell by its `meta` whether a replay failed because its program did not ask for everything."""
    return bool(_replay_counts(meta).get("unused"))


def _replay_counts(meta: dict[str, Any]) -> dict[str, Any]:
    counts = meta.get("replay")
    if type(counts) is dict:
        return counts
    return {}


def _lenient_fields(record: dict[str, Any]) -> tuple[str, str, str, int, int, int, list[str]]:
    """Read what `_required_fields` does, from a line that another writer may have made."""
    timestamp = _read_text(record, "timestamp")
    agent = _read_text(record, "agent")
    return (
        timestamp,
        agent,
        _read_text(record, "sessionId", default=""),
        _read_whole_number(record, "exitCode"),
        max(0, _read_whole_number(record, "durationMs", default=0)),
        _read_whole_number(record, "depth", default=0),
        _read_call_chain(record.get("callChain") or [agent]),
    )


def encodable(text: str) -> str:
    """Replace lone surrogates, which other writers leave and `print` refuses."""
    if text.isascii():
        return text
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _read_text(record: dict[str, Any], key: str, default: str | None = None) -> str:
    value = record.get(key)
    if type(value) is str:
        return encodable(value)
    if value is None and default is not None:
        return default
    raise _bad_field(key, value, "text")


def _read_whole_number(record: dict[str, Any], key: str, default: int | None = None) -> int:
    value = record.get(key)
    if value is None and default is not None:
        return default
    number = _number(value)
    if number is None or (key == "exitCode" and number % 1):
        raise _bad_field(key, value, "a whole number")
    return round(number)


def _read_call_chain(chain: Any) -> list[str]:
    is_short_list = type(chain) is list and len(chain) <= LONGEST_CHAIN
    if not (is_short_list and all(type(name) is str for name in chain)):
        raise _bad_field("callChain", chain, f"a list of at most {LONGEST_CHAIN} names")
    return list(map(encodable, chain))


def _number(value: Any) -> float | None:
    """Read a number, also one that was stored as text."""
    if type(value) is str:
        try:
            value = float(value)
        except ValueError:
            return None
    is_number = type(value) is int or type(value) is float
    if is_number and -_LARGEST_NUMBER < value < _LARGEST_NUMBER:
        number: float = value
        return number
    return None


def _amount(value: Any) -> float | None:
    """Read a number that is not negative."""
    number = _number(value)
    if number is None or number < 0:
        return None
    return number


def _bad_field(key: str, value: Any, expected: str) -> ValueError:
    if value is None:
        return ValueError(f"it has no {key}")
    return ValueError(f"its {key} is {repr(value)[:40]}, not {expected}")


class SkippedLines:
    """The broken lines that one query came across, and what is wrong with the first it met."""

    def __init__(self) -> None:
        self.count = 0
        self.example = ""

    def add(self, path: str, cause: str) -> None:
        self.count += 1
        self.example = self.example or f"{path}: {cause}"

    def untold(self) -> str:
        """Return a sentence on the skipped lines, empty if there are none, and reset the count."""
        if self.count == 0:
            return ""
        if self.count == 1:
            sentence = f"skipped 1 broken line in {self.example}"
        else:
            sentence = f"skipped {self.count:,} broken lines, such as one in {self.example}"
        self.count = 0
        self.example = ""
        return sentence


def parse_line(line: bytes) -> Entry | None:
    """Return None for a blank line. For a broken one, `ValueError` says what is wrong."""
    if len(line) > LONGEST_LINE:
        raise ValueError(TOO_LONG)
    try:
        # Logs that were joined with `cat` can have a byte-order mark on any line.
        text = line.decode("utf-8", "surrogatepass").strip("\ufeff \t\r\n")
        if not text:
            return None
        record, end = DECODER.raw_decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        if isinstance(error, UnicodeError) or b"\0" in line:
            raise ValueError(f"it is not UTF-8: {_start_of(line)}") from None
        raise ValueError(f"it is not JSON: {_start_of(line)}") from None
    if end < len(text):
        raise ValueError(f"it goes on after its JSON value: {_start_of(line)}")
    if type(record) is not dict:
        raise ValueError(f"it is not a JSON object: {_start_of(line)}")
    if end > _SHORTEST_TOO_DEEP and nests_deeper_than(DEEPEST_NESTING, record, text):
        raise ValueError(_TOO_DEEP)
    return Entry(record)


def _start_of(line: bytes) -> str:
    start = line[:_LONGEST_QUOTED].decode(errors="replace").strip()
    if len(line) > _LONGEST_QUOTED:
        return start + "..."
    return start
