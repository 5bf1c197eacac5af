"""Keeping well-known coding agents as they are alone, although their base URL is the proxy's."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import SplitResult

from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._llm.formats import WIRES

# Claude Code switches tool search and more off for any base URL but Anthropic's own.
_CLAUDE_CODE_AT_ANTHROPIC = {
    "ENABLE_TOOL_SEARCH": "true",
    "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL": "1",
}
_GEMINI_HOME = "GEMINI_CLI_HOME"
_GEMINI_SETTINGS = "settings.json"
_STRING_OR_COMMENT = re.compile(r'(?P<string>"(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_OTHER_GEMINI_SIGN_INS = ("GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI")


def with_base_urls(command: list[str], names: list[str]) -> list[str]:
    """Fill in ``{OPENAI_BASE_URL}`` and its like, for a program that reads no such variable."""
    for name in names:
        command = [word.replace(f"{{{name}}}", os.environ[name]) for word in command]
    return command


@contextmanager
def as_without_proxy(upstreams: Mapping[str, SplitResult], program_name: str) -> Iterator[None]:
    """Set the variables that undo what the proxy's base URLs would change in an agent."""
    anthropic = upstreams.get("ANTHROPIC_BASE_URL")
    if anthropic and anthropic.geturl().rstrip("/") == WIRES["messages"].base_url:
        for name, value in _CLAUDE_CODE_AT_ANTHROPIC.items():
            os.environ.setdefault(name, value)

    stand_in = None
    if program_name == "gemini" and "GOOGLE_GEMINI_BASE_URL" in upstreams:
        with ErrorBoundary("tell Gemini CLI to sign in with its key"):
            stand_in = _GeminiHome.if_needed()
    try:
        yield
    finally:
        if stand_in:
            with ErrorBoundary(f"move Gemini CLI's files home from {stand_in.home}"):
                stand_in.close()


class _GeminiHome:
    """A stand-in for Gemini CLI's home folder, whose settings say to sign in with the key.

    With no saved sign-in method it chooses one by its variables, and then a base URL makes it exit
    with 41. Only a settings file overrules that, and the user's own is not ours to change. All
    else in the stand-in is a link to the real thing.
    """

    def __init__(self, real_home: str, settings: dict[str, Any]) -> None:
        self.home = tempfile.mkdtemp(prefix="sfa-gemini-")
        self._real = os.path.join(real_home, ".gemini")
        self._own = os.path.join(self.home, ".gemini")
        _link_entries(real_home, self.home, except_for=".gemini")
        os.mkdir(self._own)
        _link_entries(self._real, self._own, except_for=_GEMINI_SETTINGS)
        with open(os.path.join(self._own, _GEMINI_SETTINGS), "w", encoding="utf-8") as file:
            json.dump(settings, file)
        os.environ[_GEMINI_HOME] = self.home

    @classmethod
    def if_needed(cls) -> _GeminiHome | None:
        """Make a stand-in and point Gemini CLI at it, if it has a key and no other sign-in."""
        if not os.environ.get("GEMINI_API_KEY"):
            return None
        if any(os.environ.get(name) == "true" for name in _OTHER_GEMINI_SIGN_INS):
            return None
        real_home = os.environ.get(_GEMINI_HOME) or os.path.expanduser("~")
        settings = _read_settings(os.path.join(real_home, ".gemini", _GEMINI_SETTINGS))
        auth = settings.setdefault("security", {}).setdefault("auth", {})
        if auth.get("selectedType"):
            return None
        auth["selectedType"] = "gemini-api-key"
        return cls(real_home, settings)

    def close(self) -> None:
        """Move what Gemini CLI has made, such as its saved sessions, to where it would be."""
        os.makedirs(self._real, exist_ok=True)
        for entry in os.scandir(self._own):
            if entry.is_symlink() or entry.name == _GEMINI_SETTINGS:
                continue
            target = os.path.join(self._real, entry.name)
            if entry.is_dir():
                shutil.copytree(entry.path, target, symlinks=True, dirs_exist_ok=True)
            else:
                shutil.copy2(entry.path, target)
        shutil.rmtree(self.home)


def _read_settings(path: str) -> dict[str, Any]:
    """Read JSON that may have comments, as Gemini CLI allows."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
    except FileNotFoundError:
        return {}
    return dict(json.loads(_STRING_OR_COMMENT.sub(lambda found: found["string"] or "", text)))


def _link_entries(source: str, target: str, except_for: str) -> None:
    if not os.path.isdir(source):
        return
    for name in os.listdir(source):
        if name != except_for:
            os.symlink(os.path.join(source, name), os.path.join(target, name))
