"""Handing secrets to child processes, without writing them to a file or into a variable.

A variable may be printed and sent to a model, and a file may be left behind. So the variable has
the secrets encrypted, and a private file has only the random key, until this process ends.
"""

from __future__ import annotations

import atexit
import hmac
import json
import os
import tempfile
from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import shake_256
from typing import Any

from sfa_logging._base.runtime import Patches, ProcessWide

_KEY_BYTES = 32
_LONGEST_SEALED = 12_000  # bytes, so that it fits into a variable


class SealingKey(ProcessWide):
    """This process's key, and the file from which its children read it."""

    def __init__(self) -> None:
        self._key = os.urandom(_KEY_BYTES)
        self._path = ""
        self._owner_pid = 0

    def seal(self, content: dict[str, Any]) -> dict[str, str] | bool:
        """Return what `unseal` needs, or False if the content cannot be handed on."""
        plain = json.dumps(content).encode()
        if len(plain) > _LONGEST_SEALED:
            return False
        try:
            self._write_key()
        except OSError:
            return False
        tag = _tag_of(plain, self._key)
        text = b64encode(tag + _with_key_stream(plain, self._key, tag)).decode()
        return {"path": self._path, "text": text}

    def _write_key(self) -> None:
        if self._path:
            return
        descriptor, path = tempfile.mkstemp(prefix="sfa-key-")
        with open(descriptor, "wb") as file:
            file.write(self._key)
        self._path = path
        self._owner_pid = os.getpid()
        atexit.register(self._remove)
        Patches().on_undo(self._remove)

    def _remove(self) -> None:
        if self._owner_pid == os.getpid():
            with suppress(OSError):
                os.unlink(self._path)


def unseal(sealed: Any) -> dict[str, Any] | None:
    """Return the content, or None if it was withheld or its key is gone."""
    try:
        with open(sealed["path"], "rb") as file:
            key = file.read(_KEY_BYTES)
        data = b64decode(sealed["text"])
    except (OSError, TypeError, KeyError, ValueError):
        return None
    tag = data[:_KEY_BYTES]
    plain = _with_key_stream(data[_KEY_BYTES:], key, tag)
    if not hmac.compare_digest(tag, _tag_of(plain, key)):
        return None
    return dict(json.loads(plain))


def _tag_of(plain: bytes, key: bytes) -> bytes:
    """Return an HMAC, which verifies the key and gives each content a key stream of its own."""
    return hmac.digest(key, plain, "sha256")


def _with_key_stream(data: bytes, key: bytes, tag: bytes) -> bytes:
    """Encrypt or decrypt, which are the same. The standard library has no cipher."""
    stream = shake_256(key + tag).digest(len(data))
    return bytes(byte ^ mask for byte, mask in zip(data, stream, strict=True))
