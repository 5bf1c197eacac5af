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
from sfa_logging._masking.parsing import DECODER

LONGEST_CHAIN = 1000
_LARGEST_NUMBER = 2**53
_fields = itemgetter(
    "timestamp", "agent", "sessionId", "exitCode", "durationMs", "depth", "callChain"
)
LONGEST_LINE = MEGABYTE
DEEPEST_NESTING = 500
TOO_LONG = f"it is longer than {LONGEST_LINE // MEGABYTE} MB"
_TOO_DEEP = f"it nests more than {DEEPEST_NESTING} levels deep"
_SHORTEST_TOO_DEEP = 2 * DEEPEST_NESTING


class Entry:
    """The fields of a run's line, in snake case. `record` is the whole line, unknown keys too.

    `timestamp` is when the run ended, as an aware datetime in UTC.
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
            timestamp, agent, session, code, duration, depth, chain = _fields(record)
            is_plain = (
                type(code) is type(duration) is type(depth) is int
                and 0 <= code | duration | depth < _LARGEST_NUMBER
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
        return self._any_as_text("version") or "unknown"

    @property
    def input_summary(self) -> str:
        return self._any_as_text("inputSummary")

    @property
    def output_summary(self) -> str:
        return self._any_as_text("outputSummary")

    @property
    def failed(self) -> bool:
        return self.exit_code != 0

    @property
    def is_replay(self) -> bool:
        """Whether the run only replayed another. One that went on to call a model is real."""
        return is_replay(self.meta)

    @property
    def start_time(self) -> float:
        """In Unix seconds, like the times of a recorded run."""
        return self.end_time - self.duration_ms / 1000

    @property
    def end_time(self) -> float:
        return self.timestamp.timestamp()

    @property
    def run_id(self) -> str | None:
        """What `History.load` takes; None unless the run was recorded."""
        return self._id("runId")

    @property
    def parent_run_id(self) -> str | None:
        return self._id("parentRunId")

    @property
    def input_tokens(self) -> int | None:
        """Of this run's own LLM calls, without its subagents'; None if unknown."""
        return self._count("inputTokens")

    @property
    def output_tokens(self) -> int | None:
        return self._count("outputTokens")

    @property
    def cost(self) -> float | None:
        """US dollars for this run's own calls, leaving out `unpriced_calls`; None if unknown."""
        value = self.meta.get("costUsd")
        return value if type(value) is float and 0 <= value < _LARGEST_NUMBER else _amount(value)

    @property
    def unpriced_calls(self) -> int:
        return self._count("unpricedCalls") or 0

    def _any_as_text(self, key: str) -> str:
        value = self.record.get(key)
        return "" if value is None else encodable(as_text(value))

    def _id(self, key: str) -> str | None:
        value = self.meta.get(key)
        return encodable(value) if value and type(value) is str else None

    def _count(self, key: str) -> int | None:
        value = self.meta.get(key)
        if value is None or (type(value) is int and 0 <= value < _LARGEST_NUMBER):
            return value
        amount = _amount(value)
        return None if amount is None else round(amount)

    def __eq__(self, other: object) -> bool:
        return self.record == other.record if isinstance(other, Entry) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.timestamp, self.agent, self.session_id))

    def __repr__(self) -> str:
        return f"<Entry {self.agent!r} exit {self.exit_code} at {self.timestamp.isoformat()}>"


def is_replay(meta: dict[str, Any]) -> bool:
    """Tell by its `meta` whether a run only replayed another, and called no model."""
    counts = meta.get("replay")
    if type(counts) is dict and "live" in counts:
        return not counts["live"]
    return "replayOf" in meta


def _lenient_fields(fields: dict[str, Any]) -> tuple[str, str, str, int, int, int, list[str]]:
    timestamp, agent = _text(fields, "timestamp"), _text(fields, "agent")
    return (
        timestamp,
        agent,
        _text(fields, "sessionId", ""),
        _whole(fields, "exitCode"),
        max(0, _whole(fields, "durationMs", 0)),
        _whole(fields, "depth", 0),
        _names(fields.get("callChain") or [agent]),
    )


def encodable(text: str) -> str:
    """Replace lone surrogates, which other writers leave and `print` refuses."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def _text(fields: dict[str, Any], key: str, default: str | None = None) -> str:
    value = fields.get(key)
    if type(value) is str:
        return encodable(value)
    if value is None and default is not None:
        return default
    raise _odd(key, value, "text")


def _whole(fields: dict[str, Any], key: str, default: int | None = None) -> int:
    value = fields.get(key)
    if value is None and default is not None:
        return default
    number = _number(value)
    if number is None or (key == "exitCode" and number % 1):
        raise _odd(key, value, "a whole number")
    return round(number)


def _number(value: Any) -> float | None:
    """Read a number, also one that was stored as text."""
    if type(value) is str:
        try:
            value = float(value)
        except ValueError:
            return None
    is_number = type(value) is int or type(value) is float
    return value if is_number and -_LARGEST_NUMBER < value < _LARGEST_NUMBER else None


def _amount(value: Any) -> float | None:
    number = _number(value)
    return number if number is not None and number >= 0 else None


def _names(chain: Any) -> list[str]:
    is_short_list = type(chain) is list and len(chain) <= LONGEST_CHAIN
    if not (is_short_list and all(type(name) is str for name in chain)):
        raise _odd("callChain", chain, f"a list of at most {LONGEST_CHAIN} names")
    return list(map(encodable, chain))


def _odd(key: str, value: Any, expected: str) -> ValueError:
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
        """Return a sentence on the lines since the last call; empty if there were none."""
        count, example, self.count, self.example = self.count, self.example, 0, ""
        which = "1 broken line" if count == 1 else f"{count:,} broken lines, such as one"
        return f"skipped {which} in {example}" if count else ""


def parse_line(line: bytes) -> Entry | None:
    """Return None for a blank line. For a broken one, `ValueError` says what is wrong."""
    if len(line) > LONGEST_LINE:
        raise ValueError(TOO_LONG)
    try:
        # Logs that were joined with `cat` can have a byte-order mark on any line.
        text = line.decode("utf-8", "surrogatepass").strip("\ufeff \t\r\n")
        if not text:
            return None
        fields, end = DECODER.raw_decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        is_text = not isinstance(error, UnicodeError) and b"\0" not in line
        raise ValueError(f"it is not {'JSON' if is_text else 'UTF-8'}: {_start(line)}") from None
    if end < len(text):
        raise ValueError(f"it goes on after its JSON value: {_start(line)}")
    if type(fields) is not dict:
        raise ValueError(f"it is not a JSON object: {_start(line)}")
    if end > _SHORTEST_TOO_DEEP and _is_too_deep(line, fields):
        raise ValueError(_TOO_DEEP)
    return Entry(fields)


def _start(line: bytes) -> str:
    return line[:50].decode(errors="replace").strip() + ("..." if len(line) > 50 else "")


def _is_too_deep(line: bytes, fields: object) -> bool:
    if line.count(b"[") + line.count(b"{") <= DEEPEST_NESTING:
        return False
    level = [fields]
    for _ in range(DEEPEST_NESTING):
        level = [
            inner
            for outer in level
            if isinstance(outer, (dict, list))
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
    return any(isinstance(value, (dict, list)) for value in level)
