"""Taking secrets that were learnt late out of the journal of a run that has ended.

Each line is masked by itself, so a value that many events share is looked at once. The new file
replaces the old one only when it is whole.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator
from typing import Any

from sfa_logging._base.documents import replacing
from sfa_logging._base.text import to_json
from sfa_logging._journal.events import OWN_FIELDS, Event
from sfa_logging._journal.file import Journal
from sfa_logging._llm.opaque import SECRET_IN_BYTES
from sfa_logging._masking.copies import bytes_hold_secret, may_hold_late_secret
from sfa_logging._masking.late import LateSecrets, edit_json_line


def mask_journal(path: str, late: LateSecrets) -> bool:
    """Rewrite a journal that has no writer, if it has one of the secrets. Tell whether it had."""
    bodies = _bodies_with_a_secret(path, late)
    with open(path, "rb") as old:
        if not bodies and all(late.mask_json_line(line, OWN_FIELDS) == line for line in old):
            return False
    masking = _LineMasking(Journal(path), late)
    with replacing(path, "wb") as new, open(path, "rb") as old:
        for line in old:
            new.write(masking.masked(_without_bodies(line, bodies)))
    return True


def _bodies_with_a_secret(path: str, late: LateSecrets) -> set[bytes]:
    """Return, in base64, the binary bodies of requests and replies that hold a late secret."""
    with open(path, "rb") as file:
        if not any(b'ase64":' in line for line in file):  # the key `base64` or `outputBase64`
            return set()
    journal = Journal(path)
    bodies: set[str] = set()
    for _, event in journal.events():
        if event["type"] in ("exchange.start", "exchange.end", "span.start", "span.end"):
            bodies.update(_base64_in(journal.whole(event, shared=True)))
    return {body.encode() for body in bodies if _holds_late_secret(body, late)}


def _base64_in(value: Any) -> Iterator[str]:
    """Yield the texts that stand for bytes, in an event or a part of one."""
    if isinstance(value, list):
        for item in value:
            yield from _base64_in(item)
    elif isinstance(value, dict):
        for key, member in value.items():
            if key in ("base64", "outputBase64") and isinstance(member, str):
                yield member
            else:
                yield from _base64_in(member)


def _holds_late_secret(body: str, late: LateSecrets) -> bool:
    try:
        content = base64.b64decode(body, validate=True)
    except ValueError:
        return False
    if not may_hold_late_secret(io.BytesIO(content), len(content), late):
        return False
    return bytes_hold_secret(content)


def _without_bodies(line: bytes, bodies: set[bytes]) -> bytes:
    """Put a note in the place of each of the bodies, and keep the line's length if it fits."""
    changed = line
    for body in bodies:
        changed = changed.replace(b'"' + body + b'"', to_json(SECRET_IN_BYTES).encode())
    if changed == line:
        return line
    return changed.rstrip().ljust(len(line) - 1) + b"\n"


class _LineMasking:
    """Masks a journal's lines, and removes what would still give a secret away or hide the mask."""

    def __init__(self, journal: Journal, late: LateSecrets) -> None:
        self._late = late
        self._masked_tools: set[str] = set()  # the ids of their spans
        self._has_masked_reply = False
        for _, event in journal.events():
            if event["type"] == "span.end" and self._has_secret(journal.whole(event, shared=True)):
                if "outcome" in event:  # Only a tool's end has one: what a replay would give back.
                    self._masked_tools.add(event["span"])
                elif "attributes" in event:
                    self._has_masked_reply = True

    def _has_secret(self, end: Event) -> bool:
        """Tell whether the result in a `span.end` event holds one of the late secrets."""
        results = [end.get("output"), end.get("outcome")]
        if not self._late.may_be_in(to_json(results).encode()):
            return False
        return bool(self._late.mask_value(results) != results)

    def masked(self, line: bytes) -> bytes:
        if self._masked_tools and b'"outcome"' in line:
            line = edit_json_line(line, self._without_outcome) or line
        if self._has_masked_reply and b'"token"' in line:
            line = edit_json_line(line, _without_tokens) or line
        return self._late.mask_json_line(line, OWN_FIELDS)

    def _without_outcome(self, event: Event) -> Event:
        """Remove the `outcome` from the end of a tool whose result has a secret.

        A replay must not give the masked result of a tool as if it were the real one.
        """
        if event.get("type") != "span.end" or event.get("span") not in self._masked_tools:
            return event
        return {key: value for key, value in event.items() if key != "outcome"}


def _without_tokens(value: Any) -> Any:
    """Empty the tokens in log probabilities, which spell a reply out piece by piece."""
    if isinstance(value, list):
        return [_without_tokens(item) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {key: _without_tokens(member) for key, member in value.items()}
    if "token" in copy and ("logprob" in copy or "logProbability" in copy):
        copy["token"] = ""
        copy.pop("bytes", None)
        copy.pop("tokenId", None)
    return copy
