"""The line that a run leaves in the execution log, and how it is made to fit."""

from __future__ import annotations

import logging
from json.encoder import encode_basestring as quote

from sfa_logging._masking.values import CUT, as_text, clean, fit_for_a_line, to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container
    from typing import Any

LOGGER_NAME = "sfa"
OWN_EXTRA = "_sfa_extra"  # an attribute of the log records that come through `Run`
MESSAGE = "SFA run ended"
LARGEST_META = 16 * 1024
KEYS = (
    *("timestamp", "agent", "version", "exitCode", "durationMs", "depth", "callChain"),
    *("inputSummary", "outputSummary", "sessionId", "meta"),
)
_SEARCHED_KEYS = ("timestamp", "agent", "exitCode", "sessionId")
_SHORTEST_CUT_VALUE = 48


class LineRecord(logging.LogRecord):
    """The end of a run. Filters and formatters find the line's keys as attributes."""

    def __init__(self, fields: dict[str, Any]) -> None:
        level = logging.ERROR if fields["exitCode"] else logging.INFO
        super().__init__(LOGGER_NAME, level, "", 0, MESSAGE, (), None)
        self.__dict__.update(fields)
        self.written_by: list[object] = []
        self.is_settled = False  # once it has been turned into text


def concerns_the_line(level: int, extra: Container[str]) -> bool:
    """Tell whether an ordinary message is an error, or has an `extra` that fills the line."""
    has_summary = "inputSummary" in extra or "outputSummary" in extra
    return level >= logging.ERROR or has_summary or "meta" in extra


def format_line(record: logging.LogRecord) -> str:
    values = record.__dict__
    meta = f',"meta":{_meta_json(values["meta"])}' if values["meta"] else ""
    return fit_for_a_line(
        f'{{"timestamp":{quote(values["timestamp"])},"agent":{quote(values["agent"])},'
        f'"version":{quote(values["version"])},"exitCode":{values["exitCode"]:d},'
        f'"durationMs":{values["durationMs"]:d},"depth":{values["depth"]:d},'
        f'"callChain":[{",".join(map(quote, values["callChain"]))}],'
        f'"inputSummary":{quote(values["inputSummary"])},'
        f'"outputSummary":{quote(values["outputSummary"])},'
        f'"sessionId":{quote(values["sessionId"])}{meta}}}'
    )


def hide_searched_keys(meta_json: str) -> str:
    """Return the same JSON, in which a search for ``"exitCode":7`` finds nothing."""
    for key in _SEARCHED_KEYS:
        meta_json = meta_json.replace(f'"{key}":', f'"\\u{ord(key[0]):04x}{key[1:]}":')
    return meta_json


def _meta_json(meta: Any) -> str:
    return hide_searched_keys(to_json(meta))


def _meta_size(value: Any) -> int:
    return len(_meta_json(value).encode())


def fit_meta(meta: dict[Any, Any], ours: dict[str, Any] | None = None) -> dict[str, Any]:
    """Clean `meta` and make it fit its limit by cutting the largest values."""
    cleaned: dict[str, Any] = clean(meta, longest_text=LARGEST_META)
    if ours:  # first, so that they are never the keys that are dropped
        cleaned = {**ours, **cleaned, **ours}
    return cleaned if _meta_size(cleaned) <= LARGEST_META else _shrink(cleaned)


def _shrink(cleaned: dict[str, Any]) -> dict[str, Any]:
    sizes = {key: _meta_size(value) for key, value in cleaned.items()}
    kept, room = _keys_that_fit(sizes)
    # Small values stay whole; the others share equally what they leave.
    for left, key in zip(range(len(kept), 0, -1), sorted(kept, key=sizes.__getitem__), strict=True):
        if sizes[key] > room // left:
            cleaned[key] = _cut_to_size(as_text(cleaned[key]), room // left)
        room -= _meta_size(cleaned[key])
    fitted = {key: cleaned[key] for key in kept}
    if len(kept) < len(cleaned):
        fitted[CUT] = f"[{len(cleaned) - len(kept)} more cut]"
    return fitted


def _keys_that_fit(sizes: dict[str, int]) -> tuple[list[str], int]:
    """Return the keys for which there is room, and the bytes left for their values."""
    room = LARGEST_META - _SHORTEST_CUT_VALUE  # for the braces and the note of dropped keys
    kept, promised = [], 0
    for key, size in sizes.items():
        key_size, least = _meta_size({key: 0}) - 2, min(size, _SHORTEST_CUT_VALUE)
        if key_size + least <= room - promised:
            kept.append(key)
            room -= key_size
            promised += least
    return kept, room


def _cut_to_size(text: str, size: int) -> str:
    length = min(len(text), size)
    while length and (actual := _meta_size(text[:length] + CUT)) > size:
        length = min(length - 1, length * size // actual)
    return text[:length] + CUT
