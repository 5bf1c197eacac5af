"""OpenAI's Chat Completions, Completions and Embeddings, which most other servers speak too."""

from __future__ import annotations

from typing import Any

from sfa_logging._llm.formats.wire import (
    Assembly,
    Fit,
    Json,
    Pieces,
    WireFormat,
    count,
    grow,
    joined,
    mapping,
    mappings,
    vectors_note,
    word,
)
from sfa_logging._llm.parts import Part, ThinkingPart, ToolCall, ToolResult, tool_call
from sfa_logging._llm.prices import Bill, Tokens

_SENT_WHOLE = ("role", "id", "type", "name", "format")
# Parts of a list that a stream continues in its next event.
_CONTINUED = ("text", "thinking", "reasoning.text", "reasoning.summary")
_TICKS_IN_A_DOLLAR = 10**10
_REASONS = {"function_call": "tool_calls", "eos": "stop", "model_length": "length"}


class OpenAi(WireFormat):
    """What OpenAI's APIs share."""

    provider = "openai"
    seller: str | None = "openai"
    changing_keys = ("created", "sequence_number", "obfuscation")
    base_url = "https://api.openai.com/v1"
    base_url_variable = "OPENAI_BASE_URL"
    key_variable = "OPENAI_API_KEY"
    kept_headers = ("openai-beta",)

    def bill(self, body: Json) -> Bill:
        context = {"service_tier": word(body.get("service_tier"))}
        stated = _stated_cost(mapping(self.usage(body)))
        return super().bill(body)._replace(context=context, stated_cost=stated)


def _stated_cost(usage: Json) -> float | None:
    cost: float
    match usage:
        # With the user's own key, OpenRouter's `cost` is only its fee.
        case {
            "is_byok": True,
            "cost": int() | float() as fee,
            "cost_details": {"upstream_inference_cost": int() | float() as upstream},
        }:
            cost = fee + upstream
        case {"cost": int() | float() as stated} | {
            "cost": {"total_cost": int() | float() as stated}
        }:
            cost = stated
        case {"cost_in_usd_ticks": int(ticks)} if count(ticks):
            cost = ticks / _TICKS_IN_A_DOLLAR
        case _:
            return None
    return float(cost) if 0 <= cost < 10**9 else None


def openai_tokens(usage: Json, input_key: str, output_key: str) -> Tokens:
    """OpenAI counts the cached tokens inside the input, and lists them in its details."""
    details = mapping(usage.get(f"{input_key}_details"))
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    read = count(cached or usage.get("cached_tokens")) or 0
    sent, got = count(usage.get(input_key)), count(usage.get(output_key))
    if sent is not None and got is not None:  # xAI and Google count reasoning only in the total.
        got = max(got, (count(usage.get("total_tokens")) or 0) - sent)
    if sent is not None and read > sent:  # This server counts them beside the input.
        sent += read
    return Tokens(sent, got, read, count(details.get("cache_write_tokens")) or 0)


class _Chunks(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[int, _Choice] = {}

    def add(self, event: Json) -> None:
        self.fields.update((key, value) for key, value in event.items() if value)
        for part in mappings(event.get("choices")):
            index = count(part.get("index")) or 0
            if index not in self._choices:
                self._choices[index] = _Choice(index)
            self._choices[index].add(part)

    def body(self) -> Json:
        self.fields.pop("obfuscation", None)
        choices = [self._choices[index].whole() for index in sorted(self._choices)]
        kind = "text_completion" if any("text" in one for one in choices) else "chat.completion"
        return {**self.fields, "object": kind, "choices": choices}


class ChatCompletions(OpenAi):
    api = "chat"
    path = "/chat/completions"
    price_flavor = "chat"
    assembly = _Chunks

    def is_last(self, data: Any) -> bool:
        return isinstance(data, str) and data.startswith("[DONE]")

    def finish_reason(self, body: Json) -> str | None:
        for choice in mappings(body.get("choices"))[:1]:
            reason = word(choice.get("finish_reason"))
            # With a forced tool, and on some servers always, a call is reported as `stop`.
            if reason == "stop" and mapping(choice.get("message")).get("tool_calls"):
                return "tool_calls"
            return _REASONS.get(reason or "", reason)
        return None

    def usage(self, body: Json) -> Any:
        places = (body, mapping(body.get("x_groq")), *mappings(body.get("choices"))[:1])
        return next(filter(None, (place.get("usage") for place in places)), None)

    def tokens(self, usage: Json) -> Tokens:
        return openai_tokens(usage, "prompt_tokens", "completion_tokens")

    def choices(self, reply: Json) -> list[Any] | None:
        match reply:
            case {"choices": list(choices)}:
                return choices
            case {"text": str(text), "finish_reason": _}:  # a choice of Completions
                return [text]
        return None

    def read_turn(self, turn: Json, parts: list[Part]) -> list[Part]:
        if (answered := turn.get("tool_call_id")) is not None:
            return [ToolResult(str(answered), tuple(parts))]
        details = mappings(turn.get("reasoning_details"))
        told = "".join(word(one.get("text") or one.get("summary")) or "" for one in details)
        if thought := word(turn.get("reasoning_content")) or word(turn.get("reasoning")) or told:
            parts = [ThinkingPart(thought), *parts]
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


class Completions(ChatCompletions):
    api = "completions"
    operation = "text_completion"
    path = "/completions"
    body_keys = ("prompt",)
    growing_keys = ("text",)

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "prompt" in body and (is_from_sdk or "model" in body)

    def fit(self, body: Json) -> Fit:
        return Fit.LIKELY if isinstance(body.get("prompt"), (str, list)) else Fit.NO


class Embeddings(OpenAi):
    api = operation = price_flavor = "embeddings"
    path = "/embeddings"
    body_keys = ("input",)

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "input" in body and (is_from_sdk or "model" in body)

    def tokens(self, usage: Json) -> Tokens:
        return Tokens(
            count(usage.get("prompt_tokens", usage.get("total_tokens"))), 0 if usage else None
        )

    def choices(self, reply: Json) -> list[Any] | None:
        vectors = [one["embedding"] for one in mappings(reply.get("data")) if "embedding" in one]
        return vectors_note(vectors) if vectors else None

    def fit(self, body: Json) -> Fit:
        return Fit.CERTAIN if "input" in body and "embed" in str(body.get("model")) else Fit.NO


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
        self._calls: list[Json] = []
        self._latest: dict[object, Json] = {}  # by index, and by id

    def add(self, part: Json) -> None:
        delta = dict(mapping(part.get("delta")))
        for piece in mappings(delta.pop("tool_calls", None)):
            _merge(self._call_for(piece), {**piece, "index": None})
        _merge(self._message, delta)
        _merge(
            self._fields, {key: part[key] for key in ("text", "logprobs", "usage") if part.get(key)}
        )
        if part.get("finish_reason"):
            self._fields["finish_reason"] = part["finish_reason"]

    def _call_for(self, piece: Json) -> Json:
        """Some servers number no calls, some number them all 0, and some give them no id."""
        index, call_id = count(piece.get("index")), word(piece.get("id"))
        call = self._latest.get(index)
        if index is None and call_id:
            call = self._latest.get(call_id)
        elif call and (function := mapping(piece.get("function"))).get("name"):
            so_far = mapping(call.get("function")).get("arguments")
            is_closed = isinstance(so_far, Pieces) and so_far[-1].endswith("}")
            if call_id and call.get("id") and call_id != call["id"]:
                call = self._latest.get(call_id)
            elif is_closed and not call_id and str(function.get("arguments")).startswith("{"):
                call = None
        if call is None:
            self._calls.append(call := {})
        self._latest[index] = self._latest[call_id] = self._latest[None] = call
        return call

    def whole(self) -> Any:
        if "text" in self._fields:
            return joined(self._fields)
        calls = {"tool_calls": self._calls} if self._calls else {}
        return joined({**self._fields, "message": {**self._message, **calls}})


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        so_far = whole.get(key)
        if isinstance(value, str) and key not in _SENT_WHOLE:
            if type(so_far) is list:
                _extend(so_far, _as_parts(value))
            else:
                grow(whole, key, value)
        elif isinstance(value, dict):
            whole[key] = mapping(so_far)
            _merge(whole[key], value)
        elif isinstance(value, list):
            if type(so_far) is not list:
                whole[key] = _as_parts(joined(so_far))
            _extend(whole[key], value)
        elif value not in (None, ""):
            whole[key] = value


def _as_parts(text: object) -> list[Any]:
    """A content may change between a text and a list of parts while it is streamed."""
    return [{"type": "text", "text": text}] if word(text) else []


def _extend(parts: list[Any], later: list[Any]) -> None:
    for part in later:
        last, new = mapping(parts[-1] if parts else None), mapping(part)
        is_same = all(last.get(key) == new.get(key) for key in ("type", "index"))
        if is_same and new.get("type") in _CONTINUED:
            _merge(last, new)
        else:
            parts.append(part)
