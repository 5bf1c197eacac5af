"""Telling two tool calls or requests apart that differ only in what is masked.

The journal gets a fingerprint of the masked parts. It is made with a random key that stays in the
journals' folder, so a journal or a pack alone gives no means to test a guess at a password.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from sfa_logging._base.files import open_private
from sfa_logging._journal.file import journal_folder
from sfa_logging._masking.objects import simplify
from sfa_logging._masking.text import MASK, known_secrets
from sfa_logging._masking.values import JsonDefault, clean

if TYPE_CHECKING:
    from sfa_logging._llm.opaque import SideRequest

_KEY_FILE = "fingerprint.key"
_KEY_LENGTH = 32
_ROUNDS = 50_000  # to slow the guesses of someone who has the key too


def fingerprint_of(arguments: Any, masked: Any, log_path: str) -> str:
    """Return a text that is the same for the same secrets; an empty one if none was masked."""
    return _fingerprint(list(_hidden_parts(arguments, masked)), log_path)


def fingerprint_of_request(request: SideRequest, log_path: str) -> str:
    """Return the fingerprint of the secrets in a request to a host of ``captureHosts``.

    Such a request may set a password, for example. The user's own credentials are left out: they
    say who asks, and a replay may have others. The result is empty if there is nothing to compare.
    """
    if not request.capture_host:
        return ""
    if any(MASK in value for value in request.keys_in_query):
        return ""  # The program has it from a replayed answer, so it may stand for any secret.
    plain = [request.name, request.body]
    hidden = [*_hidden_parts(plain, clean(plain)), *request.keys_in_query]
    return _fingerprint([part for part in hidden if not _is_own_credential(part)], log_path)


def _is_own_credential(value: str) -> bool:
    """Tell whether we know a secret from anywhere but a query, where it may as well be data."""
    source = known_secrets().get(value)
    return source is not None and not source.startswith("parameter ")


def _fingerprint(hidden: list[str], log_path: str) -> str:
    if not hidden:
        return ""
    key = _key(log_path)
    return f"{_name_of(key)}:{_slow_digest(json.dumps(hidden), key)}"


def can_be_compared(fingerprint: str, log_path: str) -> bool:
    """Tell whether a fingerprint was made with this log's key, as a colleague's was not."""
    try:
        return fingerprint.startswith(f"{_name_of(_key(log_path))}:")
    except OSError:
        return False


def _hidden_parts(plain: Any, masked: Any) -> Iterator[str]:
    """Yield the original text behind each mask in `masked`, the masked copy of `plain`.

    The text around a mask is left out, since a replay may change it, as it does a path.
    """
    if isinstance(masked, dict | list) and not isinstance(plain, dict | list | tuple):
        plain = simplify(plain, JsonDefault.get().default)  # such as a dataclass
    if isinstance(plain, dict) and isinstance(masked, dict):
        for name, key in sorted(_original_keys(plain, masked).items()):
            yield from _hidden_parts(key, name)
            yield from _hidden_parts(plain[key], masked[name])
    elif isinstance(plain, list | tuple) and isinstance(masked, list):
        for item, masked_item in zip(plain, masked, strict=False):
            yield from _hidden_parts(item, masked_item)
    elif isinstance(masked, str) and MASK in masked and plain != masked:
        if isinstance(plain, str):
            yield from _hidden_stretches(plain, masked.split(MASK))
        else:
            yield _text_of_secret(plain)


def _original_keys(plain: dict[Any, Any], masked: dict[str, Any]) -> dict[str, Any]:
    """Return the key that each name of a masked copy stands for.

    A key that is no text, or is itself a secret, has another name there, but keeps its order.
    """
    keys = {name: name for name in masked if name in plain}
    new_names = [name for name in masked if name not in plain]
    renamed_keys = [key for key in plain if key not in masked]
    keys.update(zip(new_names, renamed_keys, strict=False))
    return keys


def _text_of_secret(secret: Any) -> str:
    """Return a text for a masked object that is the same in every run.

    Its `repr` may hide its value, as pydantic's `SecretStr` does, or have an address.
    """
    if hasattr(secret, "get_secret_value"):
        secret = secret.get_secret_value()
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(secret))


def _hidden_stretches(text: str, kept: list[str]) -> Iterator[str]:
    """Yield the parts of a text that lie between the stretches which masking kept."""
    rest = text.removeprefix(kept[0]).removesuffix(kept[-1])
    for stretch in kept[1:-1]:
        if stretch:
            hidden, _, rest = rest.partition(stretch)
            yield hidden
    yield rest


@lru_cache(maxsize=32)
def _slow_digest(text: str, key: bytes) -> str:
    return hashlib.pbkdf2_hmac("sha256", text.encode(), key, _ROUNDS)[:8].hex()


def _name_of(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:8]


def _key(log_path: str) -> bytes:
    """Read the key, or make it. Of two processes that both append one, the first one's counts."""
    path = os.path.join(journal_folder(log_path), _KEY_FILE)
    with open(path, "a+b", buffering=0, opener=open_private) as file:
        if os.fstat(file.fileno()).st_size < _KEY_LENGTH:
            file.write(os.urandom(_KEY_LENGTH))
        file.seek(0)
        return file.read(_KEY_LENGTH)
