"""OpenAI's Chat Completions, which most other servers speak too."""

from __future__ import annotations

from typing import Any

from sfa_logging._llm.formats.wire import (
    Fit,
    Json,
    Wire,
    count,
    grow,
    joined,
    mapping,
    mappings,
    word,
)
from sfa_logging._llm.parts import Part, Thinking, ToolCall, ToolResult, tool_call
from sfa_logging._llm.prices import Tokens

_SENT_WHOLE = ("role", "id", "type", "name")
_REASONS = {"function_call": "tool_calls", "eos": "stop", "model_length": "length"}


class OpenAi(Wire):
    """What OpenAI's APIs share."""

    provider = "openai"
    base_url = "https://api.openai.com/v1"
    base_url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    kept_headers = ("openai-beta",)


def openai_tokens(usage: Json, input_key: str, output_key: str) -> Tokens:
    """OpenAI counts the cached tokens inside the input, and lists them in its details."""
    details = mapping(usage.get(f"{input_key}_details"))
    read, written = (
        count(details.get(key)) or 0 for key in ("cached_tokens", "cache_write_tokens")
    )
    return Tokens(count(usage.get(input_key)), count(usage.get(output_key)), read, written)


class ChatCompletions(OpenAi):
    api = "chat"
    path = "/chat/completions"
    price_flavor = "chat"

    def is_request(self, body: Json) -> bool:
        return "messages" in body

    def is_last(self, data: Any) -> bool:
        return isinstance(data, str) and data.startswith("[DONE]")

    def assemble(self, events: list[Json]) -> Json:
        body: Json = {}
        choices: dict[int, _Choice] = {}
        for event in events:
            body.update((key, value) for key, value in event.items() if value)
            for part in mappings(event.get("choices")):
                index = count(part.get("index")) or 0
                if index not in choices:
                    choices[index] = _Choice(index)
                choices[index].add(part)
        body.pop("obfuscation", None)
        whole = [choices[index].whole() for index in sorted(choices)]
        return {**body, "object": "chat.completion", "choices": whole}

    def finish_reason(self, body: Json) -> str | None:
        for choice in mappings(body.get("choices"))[:1]:
            reason = word(choice.get("finish_reason"))
            # With a forced tool, and on some servers always, a call is reported as `stop`.
            if reason == "stop" and mapping(choice.get("message")).get("tool_calls"):
                return "tool_calls"
            return _REASONS.get(reason or "", reason)
        return None

    def tokens(self, usage: Json) -> Tokens:
        return openai_tokens(usage, "prompt_tokens", "completion_tokens")

    def choices(self, reply: Json) -> list[Any] | None:
        match reply:
            case {"choices": list(choices)}:
                return choices
            case {"text": str(text), "finish_reason": _}:  # a choice of the older Completions
                return [text]
        return None

    def read_turn(self, turn: Json, parts: list[Part]) -> list[Part]:
        if (answered := turn.get("tool_call_id")) is not None:
            return [ToolResult(str(answered), tuple(parts))]
        if thought := word(turn.get("reasoning_content")) or word(turn.get("reasoning")):
            parts = [Thinking(thought), *parts]
        if calls := mappings(turn.get("tool_calls") or [turn.get("function_call")]):
            # LangChain lists a call both here and in the content.
            parts = [
                *(part for part in parts if not isinstance(part, ToolCall)),
                *map(_call, calls),
            ]
        return parts

    def read_block(self, block: Json) -> Part | None:
        return _call(block) if block.get("type") == "tool_call" else None

    def fit(self, body: Json) -> Fit:
        roles = {str(message.get("role")) for message in mappings(body.get("messages"))}
        if roles & {"system", "developer", "tool"}:
            return Fit.CERTAIN
        return Fit.POSSIBLE if "messages" in body else Fit.NO


def _call(call: Json) -> ToolCall:
    details = mapping(call.get("function") or call.get("custom")) or call
    given: Any = next(
        (details[key] for key in ("arguments", "input", "args") if key in details), {}
    )
    return tool_call(call.get("id"), details.get("name"), given)


class _Choice:
    def __init__(self, index: int) -> None:
        self._fields: Json = {"index": index, "finish_reason": None}
        self._message: Json = {"role": "assistant", "content": None}
        self._calls: dict[object, Json] = {}

    def add(self, part: Json) -> None:
        delta = dict(mapping(part.get("delta")))
        for call in mappings(delta.pop("tool_calls", None)):
            key: object = count(call.get("index"))
            if key is None:  # Some servers number no calls.
                key = word(call.get("id")) or next(reversed(self._calls), 0)
            _merge(self._calls.setdefault(key, {}), call)
            self._calls[key].pop("index", None)
        _merge(self._message, delta)
        if part.get("logprobs"):
            _merge(self._fields, {"logprobs": part["logprobs"]})
        if part.get("finish_reason"):
            self._fields["finish_reason"] = part["finish_reason"]

    def whole(self) -> Any:
        calls = {"tool_calls": list(self._calls.values())} if self._calls else {}
        return joined({**self._fields, "message": {**self._message, **calls}})


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if isinstance(value, str) and key not in _SENT_WHOLE:
            grow(whole, key, value)
        elif isinstance(value, dict):
            whole[key] = mapping(whole.get(key))
            _merge(whole[key], value)
        elif isinstance(value, list):
            if type(whole.get(key)) is not list:
                whole[key] = []
            whole[key].extend(value)
        elif value not in (None, ""):
            whole[key] = value
