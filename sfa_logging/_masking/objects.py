"""Turning a value that is not plain JSON into something simpler, through python-json-logger.

The library is slow to import, so this module is loaded when the first such value turns up.
"""

from __future__ import annotations

import dataclasses
import enum
from collections import deque
from collections.abc import Callable, Mapping, Set, ValuesView
from contextlib import suppress
from typing import Any

from pythonjsonlogger.json import JsonEncoder

from sfa_logging._masking.text import mask

_encoder = JsonEncoder()


def simplify(value: Any, default: Callable[[Any], Any] | None = None) -> Any:
    """Take one step towards plain JSON. The caller copies and masks what this returns."""
    if not isinstance(value, enum.Enum):
        for plain, convert in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
            if isinstance(value, plain):
                return convert(value)  # type: ignore[arg-type]
    if default:
        with suppress(TypeError):  # how it declines
            return default(value)
    if isinstance(value, (bytes, bytearray)):
        # Base64 would hide a secret from the mask, but not from a reader.
        text = mask(value.decode("utf-8", "surrogateescape"))
        return _encoder.default(text.encode("utf-8", "surrogateescape"))
    fields = _visible_fields(value)
    if fields is not None:
        return fields
    if isinstance(value, (Set, ValuesView, deque)):
        return list(value)
    return _encoder.default(value)


def _visible_fields(value: Any) -> dict[Any, Any] | None:
    """Open up records so that their keys are judged, leaving out fields marked `repr=False`."""
    if isinstance(value, type):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return {field.name: getattr(value, field.name) for field in fields if field.repr}
    if hasattr(type(value), "__repr_args__"):  # pydantic models, such as the replies of LLM SDKs
        return dict(value.__repr_args__())
    return None
