"""Which runs are asked for. `matches` alone decides; `sieves` only saves parsing."""

from __future__ import annotations

from sfa_logging._log import sieve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from datetime import datetime

    from sfa_logging._log.entry import Entry

_OUR_IDS = ("runId", "parentRunId", "replayOf")


class Query:
    """Every condition that is not None must hold. `since` and `until` are inclusive, in UTC."""

    def __init__(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        session_prefix: str | None = None,
        failed: bool | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        text: str | None = None,
    ) -> None:
        self.agent = agent
        self.session = session
        self.session_prefix = session_prefix
        self.failed = failed
        self.since = since
        self.until = until
        self.text = text.lower() if text else None

    def matches(self, entry: Entry) -> bool:
        return (
            (self.agent is None or entry.agent == self.agent)
            and (self.session is None or entry.session_id == self.session)
            and (self.session_prefix is None or entry.session_id.startswith(self.session_prefix))
            and (self.failed is None or entry.failed == self.failed)
            and (self.since is None or entry.timestamp >= self.since)
            and (self.until is None or entry.timestamp <= self.until)
            and (self.text is None or any(self.text in text.lower() for text in _texts(entry)))
        )

    def sieves(self) -> list[sieve.Sieve]:
        """Return tests on bytes that every matching line passes, the most selective first."""
        sieves = [
            sieve.for_value(self.session) if self.session else None,
            sieve.for_value(self.session_prefix, whole=False) if self.session_prefix else None,
            sieve.for_value(self.agent) if self.agent else None,
            sieve.for_period(self.since, self.until) if self.since or self.until else None,
            sieve.for_failure() if self.failed else None,
            sieve.for_text(self.text) if self.text else None,
        ]
        return [each for each in sieves if each]


def _texts(entry: Entry) -> Iterator[str]:
    record = entry.record
    values = [record.get(key) for key in ("agent", "outputSummary", "inputSummary")]
    # Run ids hold the caller's name and nineteen digits, which would match by chance.
    values += [value for key, value in entry.meta.items() if key not in _OUR_IDS]
    while values:
        value = values.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, (dict, list)):
            values.extend(value.values() if isinstance(value, dict) else value)
