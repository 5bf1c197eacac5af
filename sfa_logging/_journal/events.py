"""The events of a journal: their version, and the fields that each type has.

`docs/journal.rst` says what they mean. Types and fields may be added within a version; readers
pass over those that they do not know.
"""

from __future__ import annotations

from typing import Any

VERSION = 2
Event = dict[str, Any]
# By these fields, events are found and linked. They are never masked again, since a user's pattern
# must not change them.
OWN_FIELDS = {
    "v",
    "type",
    "time",
    "runId",
    "sessionId",
    "parentRunId",
    "parentSpanId",
    "span",
    "parent",
    "kind",
    "status",
    "layout",
    "directory",
    "options",
    "checkpoint",
}

# The Python types that each field may have. They are tuples, so that `+` means "or".
_FieldTypes = dict[str, tuple[type, ...]]
_TEXT = (str,)
_WHOLE = (int,)
_NUMBER = (int, float)
_OBJECT = (dict,)
_LIST = (list,)
_NULL = (type(None),)
_IDENTITY: _FieldTypes = {"agent": _TEXT, "version": _TEXT, "callChain": _LIST}

# A field whose types include null may be left out. Payloads may hold anything and are not listed.
_FIELDS: dict[str, _FieldTypes] = {
    "run.start": {
        **_IDENTITY,
        "runId": _TEXT,
        "sessionId": _TEXT,
        "depth": _WHOLE,
        "parentRunId": _TEXT + _NULL,
        "parentSpanId": _TEXT + _NULL,
        "process": _OBJECT,
    },
    "run.agent": _IDENTITY,
    "run.spec": {"spec": _OBJECT},
    "run.stdin": {"text": _TEXT},
    "run.end": {
        "exitCode": _WHOLE,
        "durationMs": _WHOLE,
        "error": _OBJECT + _NULL,
        "meta": _OBJECT,
    },
    "checkpoint.end": {"exitCode": _WHOLE, "error": _OBJECT + _NULL, "meta": _OBJECT},
    "checkpoint.artifact": {"directory": _TEXT, "checkpoint": _TEXT, "name": _TEXT},
    "checkpoint.params": {"values": _OBJECT},
    "checkpoint.metadata": {"values": _OBJECT},
    "layout.add": {"layout": _TEXT, "directory": _TEXT, "options": _OBJECT},
    "layout.drop": {"layout": _TEXT, "directory": _TEXT},
    "span.start": {
        "span": _TEXT,
        "parent": _TEXT + _NULL,
        "kind": _TEXT,
        "name": _TEXT,
        "attributes": _OBJECT + _NULL,
    },
    "span.end": {
        "span": _TEXT,
        "status": _TEXT,
        "error": _OBJECT + _NULL,
        "attributes": _OBJECT + _NULL,
        "inputTokens": _WHOLE + _NULL,
        "cachedTokens": _WHOLE + _NULL,
        "outputTokens": _WHOLE + _NULL,
        "costUsd": _NUMBER + _NULL,
    },
    "span.drop": {"span": _TEXT},
    "exchange.start": {"span": _TEXT, "name": _TEXT, "attributes": _OBJECT},
    "exchange.end": {
        "span": _TEXT,
        "status": _TEXT,
        "error": _OBJECT + _NULL,
        "attributes": _OBJECT + _NULL,
    },
    "edge": {"from": _TEXT, "to": _TEXT, "outcome": _TEXT + _NULL},
    "artifact": {"path": _TEXT, "description": _TEXT},
    "log": {
        "level": _TEXT,
        "levelNumber": _WHOLE,
        "logger": _TEXT,
        "message": _TEXT,
        "traceback": _TEXT + _NULL,
        "context": _OBJECT,
    },
}
# The members of `attributes` and `process` that readers compute with. Each may be null.
_MEMBERS: dict[str, _FieldTypes] = {
    "attributes": {"statusCode": _WHOLE, "attempt": _WHOLE},
    "process": {
        "argv": _LIST,
        "command": _LIST,
        "executable": _TEXT,
        "wrapped": _OBJECT,
        "clockAhead": _NUMBER,
        "captureHosts": _LIST,
    },
}
_LATEST_TIME = 253_402_300_800  # the year 10000


def fields_of(event: Event) -> _FieldTypes:
    """Return the fields of an event that are no payloads, each with the types that it may have."""
    return _FIELDS.get(str(event.get("type")), {})


def is_well_formed(event: Event) -> bool:
    """Tell whether readers can rely on an event's time and on the types of its fields."""
    kind = event.get("type")
    time = event.get("time")
    if not (isinstance(kind, str) and isinstance(time, _NUMBER) and 0 <= time < _LATEST_TIME):
        return False
    for name, types in _FIELDS.get(kind, {}).items():
        value: Any = event.get(name)
        if type(value) not in types:
            return False
        if value and name in _MEMBERS and not _members_fit(value, _MEMBERS[name]):
            return False
    # A run's id becomes part of paths and variables.
    return kind != "run.start" or bool(event["runId"].isprintable())


def _members_fit(members: dict[str, Any], expected: _FieldTypes) -> bool:
    for name, types in expected.items():
        member = members.get(name)
        if member is not None and type(member) not in types:
            return False
    return True
