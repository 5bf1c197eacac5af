"""Estimating tokens from text, for calls whose provider stated none. No tokenizer is needed.

Text is divided into the pieces that a typical tokenizer makes one token of, and their number is
scaled for the model's family. The figures were fitted to the usage of real calls.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from sfa_logging._base.cache import PrefixCache
from sfa_logging._base.runtime import ProcessWide
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._base.text import to_json
from sfa_logging._llm.json_values import Json, mapping, mappings, word
from sfa_logging._llm.messages import (
    answered_messages,
    conversation_key,
    parameters_of,
    request_messages,
)
from sfa_logging._llm.parts import MediaPart, Part, ToolCall, ToolResult
from sfa_logging._llm.provider_tools import ProviderToolNote

_PIECE = re.compile(
    r"""
      [ ]?[A-Za-z]{0,2}[\u00c0-\u024f\u1e00-\u1eff]{1,2}[a-z]{0,2}  # a syllable with an accent
    | [ _.]?[A-Z]?[a-z]{1,9}                # a word, or a part of a long one
    | [ _.]?[A-Z]{1,4}(?![a-z])
    | [0-9]{1,3}
    | [ ]?[-=*\#_~.]{4,32}                  # a rule
    | [ ]?[!-/:-@\[-`{-~]{1,3}[\r\n]*       # punctuation, and the line's end after it
    | [\r\n]+
    | [ \t]{1,32}(?=[ \t]) | [\t]
    | [ ]?[\u0370-\u1fff]{1,4}              # Greek, Cyrillic, Arabic, Indic and other alphabets
    | [\u3040-\u30ff]{1,2}                  # kana
    | [ ][\uac00-\ud7af]{1,2}               # the start of a Korean word
    | [ ]?[^ ]
    | [ ]
    """,
    re.VERBOSE,
)
_TOKENS_OF_A_MEDIUM = 1000  # an image; its real cost depends on its size
_TOKENS_AROUND_A_MESSAGE = 4
_SIGNATURE_CHARACTERS_FOR_A_TOKEN = 5.5
_BYTES_OF_A_TOKEN = 8  # in memory, roughly
_DEFINITION_KEYS = ("tools", "functions", "toolConfig", "response_format", "output_config")


class _ModelFamily(NamedTuple):
    """How the models whose names match a pattern count."""

    pattern: str
    text_factor: float  # tokens for each piece of text
    definition_factor: float  # and for each piece of the tools' JSON, which providers reword
    tool_preamble: int  # what the provider adds to the prompt if there are tools
    tokens_around_a_call: int


_FAMILIES = (
    _ModelFamily(r"claude-\w+-(4[.-][7-9]|[5-9])(?!\d)", 1.5, 1.5, 300, 45),
    _ModelFamily(r"claude", 1.15, 1.1, 500, 45),
    _ModelFamily(r"gemini|gemma", 1.0, 0.8, 0, 5),
    _ModelFamily(r"gpt-[34]", 1.0, 0.4, 30, 8),
    _ModelFamily(r"gpt-|\bo\d", 1.0, 0.6, 80, 15),
    _ModelFamily(r"llama|nova", 1.0, 0.8, 600, 20),
    _ModelFamily(r"", 1.05, 1.1, 50, 15),
)


class _TurnEstimates(ProcessWide):
    """The tokens of recent requests' turns, so that a conversation's are each counted once."""

    def __init__(self) -> None:
        self._recent: PrefixCache[tuple[_ModelFamily, list[float]]] = PrefixCache(16 * MEGABYTE)

    def total(self, key: str, turns: list[Any], family: _ModelFamily) -> float:
        """Estimate the turns that a request lists under `key`."""
        shared, earlier = self._recent.find(turns)
        counts: list[float] = []
        if earlier and earlier[0] is family:
            counts = earlier[1][:shared]
        for turn in turns[len(counts) :]:
            counts.append(_tokens_of_request({key: [turn]}, family))
        total = sum(counts)
        self._recent.keep(list(turns), (family, counts), round(total * _BYTES_OF_A_TOKEN))
        return total


def estimate_input(request: Json, model: str) -> int:
    """Estimate the tokens of a request's messages and tool definitions."""
    family = _family_of(model)
    tokens: float = _TOKENS_AROUND_A_MESSAGE  # which open the reply
    key = conversation_key(request)
    if key:
        tokens += _tokens_of_request({**request, key: []}, family)
        tokens += _TurnEstimates.get().total(key, request[key], family)
    else:
        tokens += _tokens_of_request(request, family)
    parameters = parameters_of(request)
    for key in _DEFINITION_KEYS:
        if parameters.get(key):
            tokens += _count_pieces(to_json(parameters[key])) * family.definition_factor
    if parameters.get("tools") or mapping(parameters.get("toolConfig")).get("tools"):
        tokens += family.tool_preamble
    return round(tokens + _tokens_of_signatures(request))


def _tokens_of_signatures(request: Json) -> float:
    """Estimate Gemini's earlier reasoning, which goes back to it encrypted and counts as input."""
    characters = 0
    for turn in mappings(request.get("contents")):
        for part in mappings(turn.get("parts")):
            characters += len(word(part.get("thoughtSignature")) or "")
    return characters / _SIGNATURE_CHARACTERS_FOR_A_TOKEN


def estimate_output(reply: Any, model: str) -> int:
    """Estimate the tokens of a reply, as far as it came and its reasoning is shown."""
    written: list[Part] = []
    for message in answered_messages(reply or None, status_code=None):
        # What the provider's own tools found is in the reply too, but the model did not write it.
        written += [part for part in message.parts if not isinstance(part, ProviderToolNote)]
    return round(_tokens_of_parts(written, _family_of(model)))


def _family_of(model: str) -> _ModelFamily:
    return next(family for family in _FAMILIES if re.search(family.pattern, model.lower()))


def _count_pieces(text: str) -> int:
    _, count = _PIECE.subn("", text)
    return count


def _tokens_of_request(request: Json, family: _ModelFamily) -> float:
    tokens = 0.0
    for message in request_messages(request):
        tokens += _TOKENS_AROUND_A_MESSAGE + _tokens_of_parts(message.parts, family)
    return tokens


def _tokens_of_parts(parts: Iterable[Part], family: _ModelFamily) -> float:
    tokens = 0.0
    for part in parts:
        if isinstance(part, MediaPart):
            tokens += _TOKENS_OF_A_MEDIUM
        elif isinstance(part, ToolResult):
            tokens += _tokens_of_parts(part.parts, family)
        elif isinstance(part, ToolCall):
            tokens += family.tokens_around_a_call
            tokens += _count_pieces(f"{part.name} {part.arguments}") * family.text_factor
        else:
            tokens += _count_pieces(part.text) * family.text_factor
    return tokens
