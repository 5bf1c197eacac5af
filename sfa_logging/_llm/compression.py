"""Undoing an HTTP body's ``Content-Encoding``."""

from __future__ import annotations

import importlib
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_Decompress = Callable[[bytes], bytes]
_LIBRARIES: dict[str, list[tuple[str, Callable[[Any], Any]]]] = {
    "br": [
        ("brotli", lambda module: module.Decompressor().process),
        ("brotlicffi", lambda module: module.Decompressor().process),
    ],
    "zstd": [
        ("compression.zstd", lambda module: module.ZstdDecompressor().decompress),
        ("backports.zstd", lambda module: module.ZstdDecompressor().decompress),
        ("zstandard", lambda module: module.ZstdDecompressor().decompressobj().decompress),
    ],
}


class BodyDecoder:
    """Decodes one body, as far as it is whole: clients often close before its trailer."""

    def __init__(self, content_encoding: str) -> None:
        names = content_encoding.lower().replace(",", " ").split()
        self._names = [name for name in reversed(names) if name in ("gzip", "deflate", *_LIBRARIES)]
        self._steps: dict[int, _Decompress] = {}

    def decode(self, chunk: bytes) -> bytes:
        """Return what this chunk adds to the body."""
        for number, name in enumerate(self._names):
            if not chunk:
                break
            if number not in self._steps:
                self._steps[number] = _decompressor(name, chunk)
            try:
                chunk = self._steps[number](chunk)
            except Exception:  # Each library has its own.
                return b""
        return chunk


def _decompressor(name: str, start: bytes) -> _Decompress:
    if name == "deflate" and start[0] & 0x0F != 8:  # Some servers omit zlib's header.
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress
    if name in ("gzip", "deflate"):
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress
    for module, make in _LIBRARIES[name]:
        with suppress(ImportError):
            decompress: _Decompress = make(importlib.import_module(module))
            return decompress
    raise LookupError(f"no library for the content encoding {name} is installed")
