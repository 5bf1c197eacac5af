"""What is left of an event when ``recordContent`` is off: names, times, tokens and cost.

Events and fields are kept by a list, so that one which is added later stores nothing by mistake.
"""

from __future__ import annotations

import re
from typing import Any

from sfa_logging._journal.events import Event, fields_of

_KEPT_EVENTS = {
    "run.start",
    "run.agent",
    "run.end",
    "span.start",
    "span.end",
    "span.drop",
    "exchange.start",
    "exchange.end",
    "edge",
    "layout.add",
    "layout.drop",
    "checkpoint.end",
    "gap",
}
_COMMON_FIELDS = ("v", "type", "time")


def is_only_content(event: Event) -> bool:
    """Tell whether an event is left out altogether, as a logged message is."""
    return event["type"] not in _KEPT_EVENTS


def without_content(event: Event) -> Event:
    """Return an event without its prompts, replies, arguments and output."""
    figures = fields_of(event)  # Payloads are not among these.
    kept = {
        name: value for name, value in event.items() if name in figures or name in _COMMON_FIELDS
    }
    if kept.get("kind") == "step":
        kept["name"] = ""  # It is the model's thought.
    if kept.get("error"):
        kept["error"] = _bare_error(kept["error"])
    if "process" in kept:
        kept["process"] = _bare_process(kept["process"])
    return kept


def _bare_error(error: dict[str, Any]) -> dict[str, Any]:
    """Return only an error's type or HTTP status.

    An error's message and traceback may quote anything.
    """
    if error.get("type"):
        return {"message": error["type"], "type": error["type"]}
    status = re.match(r"HTTP \d+", str(error.get("message")))
    if status:
        return {"message": status[0]}
    return {"message": "its cause is not recorded"}


def _bare_process(process: dict[str, Any]) -> dict[str, Any]:
    bare = {**process, "argv": process.get("argv", [])[:1], "recordContent": False}
    bare.pop("command", None)
    return bare
