"""Telling from an object's other fields which of its fields hold secrets.

These rules serve both Python values and JSON within a text.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sfa_logging._masking.names import NameKind, judge_name
from sfa_logging._masking.words import words_of

VALUE_KEYS = ("value", "Value", "ParameterValue")
_NAME_KEYS = ("name", "Name", "key", "Key", "ParameterKey", "keyName", "label")
_SECRET_MARKS = ("sensitive", "secret", "isSecret", "is_secret", "secured", "masked")
_SECRET_TYPES = ("securestring", "secret", "secret_text", "password", "concealed", "encrypted")
_PRIVATE_PARTS_OF_JWK = ("k", "d", "p", "q", "dp", "dq", "qi")


def marked_fields(record: Mapping[Any, Any]) -> tuple[str, ...]:
    """Return the keys whose whole content the object declares to be secret."""
    if any(record.get(mark) is True for mark in _SECRET_MARKS):  # Terraform, GitLab, Azure
        return VALUE_KEYS
    if _first_text(record, ("type", "Type")).lower() in _SECRET_TYPES:  # AWS, Postman, 1Password
        return VALUE_KEYS
    if _first_text(record, ("kind",)) == "Secret":  # Kubernetes
        return ("data", "stringData")
    if "kty" in record:  # a JSON web key
        return _PRIVATE_PARTS_OF_JWK
    form_field = _first_text(record, ("selector", "element"))  # what a browser tool types into
    if not {"password", "passwd", "passphrase"}.isdisjoint(words_of(form_field[:200])):
        return ("text", "value")
    return ()


def judge_value_field(record: Mapping[Any, Any]) -> NameKind:
    """Judge the value of a pair, such as ``{"name": "DB_PASSWORD", "value": x}``, by its name."""
    if "keyName" in record:  # Azure lists keys as `key1` and `key2`.
        return NameKind.PERHAPS
    return judge_name(_first_text(record, _NAME_KEYS).rpartition("/")[2])


def _first_text(record: Mapping[Any, Any], keys: tuple[str, ...]) -> str:
    for key in keys:
        value = record.get(key)
        if type(value) is str:
            return value
    return ""
