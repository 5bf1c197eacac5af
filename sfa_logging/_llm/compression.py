"""Undoing an HTTP body's ``Content-Encoding``, in bounded memory."""

from __future__ import annotations

import importlib
import zlib
from contextlib import suppress
from typing import Any

# How much is decompressed at once. Even the densest data then gives at most about 50 MB.
_STEP_SIZES = {"gzip": 16_384, "x-gzip": 16_384, "deflate": 16_384, "zstd": 1024, "br": 32}
_LIBRARIES = {
    "br": ("brotli", "brotlicffi"),
    "zstd": ("compression.zstd", "backports.zstd", "zstandard"),
}
_MOST_ENCODINGS = 3


class MissingDecompressorError(Exception):
    """No library for a body's encoding is installed. The message says how to get one."""


class BodyDecoder:
    """Decodes one body, as far as it is whole: clients often close before its trailer."""

    def __init__(self, content_encoding: str, limit: int) -> None:
        """Decoding stops once more than `limit` bytes have come out."""
        names = content_encoding.lower().replace(",", " ").split()[-_MOST_ENCODINGS:]
        self._layers = [
            _EncodingLayer(name, limit) for name in reversed(names) if name in _STEP_SIZES
        ]

    def decode(self, chunk: bytes) -> bytes:
        """Return what this chunk adds to the body. Raises `MissingDecompressorError`."""
        for layer in self._layers:
            chunk = layer.decode(chunk)
        return chunk


class _EncodingLayer:
    """Undoes one of a body's encodings."""

    def __init__(self, name: str, limit: int) -> None:
        self._name = name
        self._room = limit
        self._decompressor: Any = None
        self._is_damaged = False

    def decode(self, chunk: bytes) -> bytes:
        pieces = []
        position = 0
        while position < len(chunk) and self._room >= 0 and not self._is_damaged:
            step = chunk[position : position + _STEP_SIZES[self._name]]
            if self._decompressor is None:
                self._decompressor = _new_decompressor(self._name, step[0])
            pieces.append(self._decompress(step))
            self._room -= len(pieces[-1])
            position += len(step)
            if getattr(self._decompressor, "eof", False):  # Another member or frame may follow.
                position -= len(self._decompressor.unused_data)
                self._decompressor = None
        return b"".join(pieces)

    def _decompress(self, data: bytes) -> bytes:
        try:
            if self._name == "br":
                return bytes(self._decompressor.process(data))
            return bytes(self._decompressor.decompress(data))
        except Exception:  # Each library has its own.
            self._is_damaged = True
            return b""


def _new_decompressor(name: str, first_byte: int) -> Any:
    if name == "deflate" and first_byte & 0x0F != 8:  # Some servers omit zlib's header.
        return zlib.decompressobj(-zlib.MAX_WBITS)
    if name not in _LIBRARIES:
        return zlib.decompressobj(zlib.MAX_WBITS | 32)
    for module_name in _LIBRARIES[name]:
        with suppress(ImportError):
            module = importlib.import_module(module_name)
            if name == "br":
                return module.Decompressor()
            if module_name == "zstandard":
                return module.ZstdDecompressor().decompressobj()
            return module.ZstdDecompressor()
    raise MissingDecompressorError(f"the content encoding {name} needs sfa-logging[proxy]")
