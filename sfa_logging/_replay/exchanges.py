"""Which recorded side exchanges a replay may give: token counts, uploads, and named hosts' answers.

They are matched as LLM calls are, but have no call number, and may stay unused.
"""

from __future__ import annotations

import re

from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.hosts import TELEMETRY_PATH
from sfa_logging._llm.opaque import SideRequest
from sfa_logging._llm.request import HttpRequest
from sfa_logging._masking.values import clean_name
from sfa_logging._replay.playback import Playback
from sfa_logging._replay.pools import Target
from sfa_logging._replay.source import Call, ReplaySource

_SAFE_METHODS = ("GET ", "HEAD ", "OPTIONS ")


def recorded_exchanges(source: ReplaySource, *, is_resumed: bool) -> list[Call]:
    """Return the exchanges to match against.

    When resuming, the failed ones that a run ended on are left out, and so are sent anew, unless
    they may have had an effect.
    """
    usable = []
    for run in source.runs:
        for exchange in run.exchanges.values():
            if exchange.attributes.get("refused"):
                continue
            if is_resumed and is_last_failure(exchange, run) and not _may_have_acted(exchange):
                continue
            usable.append((exchange, run))
    return usable


def is_last_failure(exchange: RecordedSpan, run: RecordedRun) -> bool:
    """Tell whether an exchange failed, nothing succeeded after it, and its run failed too."""
    if exchange.status == "ok" or run.status == "completed":
        return False
    for later in (*run.calls, *run.exchanges.values()):
        if later.status == "ok" and later.start_time > (exchange.end_time or 0):
            return False
    return True


def _may_have_acted(exchange: RecordedSpan) -> bool:
    """Tell whether a failed exchange, such as a payment, may have gone through all the same."""
    if "captureHost" not in exchange.attributes or exchange.name.startswith(_SAFE_METHODS):
        return False
    was_rejected = 400 <= (exchange.attributes.get("statusCode") or 0) < 500
    return not was_rejected


def target_of(request: HttpRequest, side: SideRequest) -> Target:
    """Return the API and name under which a side request is looked up in the record.

    A token count goes by its model's name, as a call does. Any other goes by its method and path.
    """
    model = None
    if side.api in WIRES:
        model = WIRES[side.api].model(request.path, side.body)
    return Target(side.api, clean_name(model or side.name))


def recorded_capture_hosts(source: ReplaySource) -> list[str]:
    """Return the entries of ``captureHosts`` that the record was made with."""
    entries: list[object] = []
    for run in source.runs:
        entries += run.process.get("captureHosts") or ()
        # The setting may have been given after the run's start was written.
        entries += [exchange.attributes.get("captureHost") for exchange in run.exchanges.values()]
    return sorted({entry for entry in entries if isinstance(entry, str)})


def answer_to_telemetry(request: SideRequest) -> Playback | None:
    """Accept an SDK's traces without sending them. They differ each time, and need no answer."""
    if request.capture_host or not re.search(TELEMETRY_PATH, request.url):
        return None
    return Playback(200, {"content-type": "application/json"}, [b"{}"])
