"""Masking text that has colour codes, which can split a secret or part it from its label."""

from __future__ import annotations

import re
from collections.abc import Callable

from sfa_logging._base.printable import without_colour

_ESCAPED_CODE = r"\\{1,4}(?:u001b|x1b)\[[0-9;:]{0,64}[mK]"  # as JSON or a repr spells one


def mask_through_colours(text: str, mask: Callable[[str], str]) -> str:
    """Mask the text as a reader sees it. A line that has a secret loses its colours."""
    plain = re.sub(_ESCAPED_CODE, "", without_colour(text))
    masked = mask(plain)
    if masked == plain:
        return text
    lines = text.split("\n")
    masked_lines = masked.split("\n")
    if len(lines) != len(masked_lines):  # A secret had several lines.
        return masked
    for number, plain_line in enumerate(plain.split("\n")):
        if masked_lines[number] != plain_line:
            lines[number] = masked_lines[number]
    return "\n".join(lines)
