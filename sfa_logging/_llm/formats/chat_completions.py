"""OpenAI's Chat Completions, which most other servers speak too."""

from __future__ import annotations

from typing import Any

from sfa_logging._llm.formats.common import (
    Json,
    count,
    grow,
    joined,
    mapping,
    mappings,
    openai_tokens,
    word,
)
from sfa_logging._llm.prices import Tokens

_SENT_WHOLE = ("role", "id", "type", "name")
_REASONS = {"function_call": "tool_calls", "eos": "stop", "model_length": "length"}


class ChatCompletions:
    provider = "openai"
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
