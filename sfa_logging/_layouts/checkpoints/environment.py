"""The environment in a form that can be compared between runs, and not read."""

from __future__ import annotations

import hmac
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from sfa_logging._base import locks, settings
from sfa_logging._base.diagnostics import Boundary
from sfa_logging._base.documents import replacing
from sfa_logging._masking import mask, mask_certain

_KEY_FILE = "~/.local/share/single-file-agents/environment.key"
_KEY_BYTES = 32
_LOCK_SECONDS = 2


def redacted(variables: Mapping[str, str], allowed: Collection[str]) -> dict[str, str]:
    """Hash each value. An allowed one is kept, and masked like any other text."""
    key = os.urandom(_KEY_BYTES)
    with Boundary("keep the key that makes environments comparable"):
        key = _installation_key()
    return {
        mask_certain(name): mask(value) if name in allowed else _digest(key, name, value)
        for name, value in sorted(variables.items())
    }


def _digest(key: bytes, name: str, value: str) -> str:
    # With the name in it, a value that can be guessed does not give away an equal one.
    return "hmac:" + hmac.digest(key, os.fsencode(f"{name}={value}"), "sha256").hex()[:16]


def _installation_key() -> bytes:
    path = Path(settings.as_path(_KEY_FILE))
    if not _is_whole(path):
        with locks.holding(f"{path}.lock", _LOCK_SECONDS):
            if not _is_whole(path):
                with replacing(str(path), "wb") as file:
                    file.write(os.urandom(_KEY_BYTES))
    return path.read_bytes()


def _is_whole(path: Path) -> bool:
    return path.is_file() and path.stat().st_size >= _KEY_BYTES
