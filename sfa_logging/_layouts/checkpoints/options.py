"""What a user can choose about a checkpoint."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from sfa_logging._base import settings

Options = dict[str, Any]
_KEYS = ("codeSnapshot", "inlineCode", "include", "exclude", "envAllow")


def arguments(*values: bool | Iterable[str] | None) -> Options:
    """Check the arguments that were given for the settings, in their order. Raises `ValueError`."""
    return {
        key: settings.parse(key, list(value) if _is_collection(value) else value)  # type: ignore[arg-type]
        for key, value in zip(_KEYS, values, strict=True)
        if value is not None
    }


def resolve(given: Mapping[str, object]) -> Options:
    """Return the options in effect now."""
    return {key: settings.get(key, given.get(key)) for key in _KEYS}


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)
