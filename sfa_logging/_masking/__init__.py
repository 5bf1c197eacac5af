"""Masking secrets in text: those whose value we know, and those that look like one."""

from __future__ import annotations

import json
import os
import re
import sys

from sfa_logging._base import settings
from sfa_logging._base.process_wide import ProcessWide

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

MASK = "***"
SHORTEST_TOKEN = 15  # of the well-known shapes
# Every secret name contains one of these.
HINTS = ("key", "token", "secret", "pass", "pwd", "credential", "auth", "cookie")
# A shorter value, such as `test`, would turn up in innocent text.
SHORTEST_SECRET = 8
_LONGEST_WORD = 40
_OWN_ID = r"req-\d{13}-\d+|[\w.-]{1,100}-[12]\d{18}"


def has_hint(name: str) -> bool:
    lowered = name.lower()
    for hint in HINTS:  # noqa: SIM110 - twice as fast as any(), for every variable at start-up
        if hint in lowered:
            return True
    return False


def is_secret_key(name: str) -> bool:
    """Judge a dict key, header, flag or parameter: `x-api-key` is one, `max_tokens` is not."""
    if not has_hint(name):
        return False
    from sfa_logging._masking.names import judge_key

    return judge_key(name)


def is_secret_flag(argument: str) -> bool:
    """Tell whether the argument after this one is a secret, as after `--api-key`."""
    if not argument.startswith("--") or not has_hint(argument):
        return False
    from sfa_logging._masking.names import judge_flag

    return judge_flag(argument)


class _KnownSecrets(ProcessWide):
    """What this process has learnt. A value stays secret after its variable is changed."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        self.longest_first: list[str] = []
        self.patterns: list[re.Pattern[str]] = []
        self.environment: object = None
        self.clean_words: set[str] = set()
        self.version = 0

    def add(self, value: str, source: str) -> None:
        if value in self.sources:
            return
        # Also as it appears inside JSON text or a repr.
        spellings = dict.fromkeys((value, json.dumps(value)[1:-1], repr(value)[1:-1]), source)
        self.sources = {**spellings, **self.sources}
        self.longest_first = sorted(self.sources, key=len, reverse=True)
        self.note_more()

    def note_more(self) -> None:
        self.clean_words = set()
        self.version += 1

    def refresh(self) -> None:
        """Look again if the environment has changed, as it does when a `.env` file is loaded."""
        # Comparing the raw dict takes under a microsecond; `os.environ` decodes every item.
        environment = getattr(os.environ, "_data", os.environ)
        if environment == self.environment:
            return
        seen = dict(environment)
        for value, source in (*_in_environment(), *_in_arguments(), *_in_config()):
            if len(value.strip()) >= SHORTEST_SECRET and not _is_existing_path(value):
                self.add(value.strip(), source)
        add_patterns(settings.get("secretPatterns"))
        self.environment = seen


def _in_environment() -> Iterator[tuple[str, str]]:
    for name in filter(has_hint, list(os.environ)):
        from sfa_logging._masking.names import judge_variable

        if judge_variable(name):
            yield os.environ.get(name, ""), f"variable {name}"


def _in_arguments() -> Iterator[tuple[str, str]]:
    for argument, following in zip(sys.argv, [*sys.argv[1:], ""], strict=False):
        flag, equals, value = str(argument).partition("=")
        if is_secret_flag(flag) and (equals or not str(following).startswith("--")):
            yield value if equals else str(following), f"argument {flag}"


def _in_config() -> Iterator[tuple[str, str]]:
    def members(section: Any) -> Iterable[tuple[str, Any]]:
        return section.items() if isinstance(section, dict) else ()

    config = settings.shared_config()
    sections = {"apiKeys": config.get("apiKeys")}
    for agent, options in members(config.get("agents")):
        sections[f"agents.{agent}.env"] = dict(members(options)).get("env")
    for place, section in sections.items():
        for name, value in members(section):
            if isinstance(value, str):
                yield value, f"config {place}.{name}"


def _is_existing_path(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)


def add_secret(value: str, source: str = "given in code") -> None:
    """Mask this value from now on, however short it is."""
    if value:
        _KnownSecrets.get().add(value, source)


def add_patterns(patterns: Iterable[str]) -> None:
    known = _KnownSecrets.get()
    for pattern in map(re.compile, patterns):
        if pattern not in known.patterns:
            known.patterns.append(pattern)
            known.note_more()


def known_secrets() -> dict[str, str]:
    """Return each known secret with where it came from, such as ``variable OPENAI_API_KEY``."""
    _KnownSecrets.get().refresh()
    return _KnownSecrets.get().sources


def secrets_version() -> int:
    """Return a number that grows with each secret or pattern that is learnt."""
    known = _KnownSecrets.get()
    known.refresh()
    return known.version


def known_patterns() -> list[str]:
    _KnownSecrets.get().refresh()
    return [pattern.pattern for pattern in _KnownSecrets.get().patterns]


def mask_certain(text: str) -> str:
    """Mask known values, users' patterns and token shapes. Safe for source code."""
    _KnownSecrets.get().refresh()
    return _mask(text, labelled=False)


def mask_code(text: str) -> str:
    """Mask what `mask_certain` does, and a string that source code gives a secret-like name."""
    from sfa_logging._masking.shapes import mask_literals

    return mask_literals(mask_certain(text), HINTS)


def mask(text: str) -> str:
    """Mask what `mask_certain` does, and also whatever a secret-like name labels."""
    _KnownSecrets.get().refresh()
    return _mask_fully(text)


def masker() -> Callable[[str], str]:
    """Return `mask` for many texts at once, having looked for new secrets only this one time."""
    _KnownSecrets.get().refresh()
    return _mask_fully


def _mask_fully(text: str) -> str:
    if len(text) > _LONGEST_WORD:
        return _mask(text, labelled=True)
    # Keys, roles and names come again and again.
    clean_words = _KnownSecrets.get().clean_words
    if text in clean_words:
        return text
    masked = _mask(text, labelled=True)
    if masked == text and len(clean_words) < 2048:
        clean_words.add(text)
    return masked


def _mask(text: str, *, labelled: bool) -> str:
    known = _KnownSecrets.get()
    for secret in known.longest_first:
        if secret in text:
            text = text.replace(secret, MASK)
    # A pattern for card numbers must not make the ids of runs and requests all alike.
    for pattern in () if known.patterns and re.fullmatch(_OWN_ID, text) else known.patterns:
        text = pattern.sub(lambda found: MASK if found[0] else "", text)
    if _is_plain_prose(text):
        return text
    import sfa_logging._masking.shapes as secret_shapes

    text = secret_shapes.mask_tokens(text)
    return secret_shapes.mask_labelled(text, HINTS) if labelled else text


def _is_plain_prose(text: str) -> bool:
    """Every shape of secret has one of these marks or a long word, and most short texts do not."""
    if len(text) > 500 or ":" in text or "=" in text or "--" in text or "(" in text:
        return False
    if "earer " in text.lower():
        return False
    return len(text) < SHORTEST_TOKEN or max(map(len, text.split(" "))) < SHORTEST_TOKEN
