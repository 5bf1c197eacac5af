"""Masking a file's contents, which happens whenever they leave the store for a person."""

from __future__ import annotations

import codecs
import io

from sfa_logging._masking.copies import holds_secret, is_binary_format
from sfa_logging._masking.text import mask, mask_code

# In code, `password = read()` is no secret. In a configuration file it is one.
_CODE_SUFFIXES = (
    ".py .pyi .js .jsx .mjs .cjs .ts .tsx .go .rs .java .kt .scala .c .h .cc .cpp .hpp .cs .rb"
    " .php .swift pyproject.toml"
)
_UTF16_MARKS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def masked_contents(path: str, data: bytes) -> bytes | None:
    """Return a file without its secrets; None for a binary one that masking would break."""
    encoding = _UTF16_MARKS.get(data[:2])
    if encoding and len(data) % 2 == 0:
        text = data.decode(encoding, "surrogatepass")
        return _mask_text(path, text).encode(encoding, "surrogatepass")
    text = data.decode("utf-8", "surrogateescape")
    if not (is_binary_format(data) or b"\0" in data):
        return _mask_text(path, text).encode("utf-8", "surrogateescape")
    if holds_secret(io.BytesIO(data), len(data)):
        return None
    return data


def is_code_path(path: str) -> bool:
    """Tell by a file's name whether it is masked by the rules for code."""
    return path.endswith(tuple(_CODE_SUFFIXES.split()))


def _mask_text(path: str, text: str) -> str:
    if is_code_path(path):
        return mask_code(text)
    return mask(text)
