"""OpenAI's Chat Completions, Completions and Embeddings, which most other servers speak too."""

from __future__ import annotations

from typing import Any

from sfa_logging._llm.bills import Bill, Tokens
from sfa_logging._llm.formats.assembly import GrowingText, StreamAssembly, grow, joined
from sfa_logging._llm.formats.wire import FormatMatch, WireFormat, vectors_note
from sfa_logging._llm.json_values import (
    Json,
    count,
    first_present,
    mapping,
    mappings,
    parsed_arguments,
    word,
)
from sfa_logging._llm.parts import Part, ThinkingPart, ToolCall, ToolResult, tool_call
from sfa_logging._llm.provider_tools import ProviderToolRun

_SENT_WHOLE = ("role", "id", "type", "name", "format")
# Parts of a list that a stream continues in its next event.
_CONTINUED = ("text", "thinking", "reasoning.text", "reasoning.summary")
_TICKS_IN_A_DOLLAR = 10**10
_REASONS = {"function_call": "tool_calls", "eos": "stop", "model_length": "length"}


class OpenAiFormat(WireFormat):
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
    """Return the dollars that a server such as OpenRouter or xAI says it charged."""
    cost: float
    match usage:
        # With the user's own key, OpenRouter's `cost` is only its fee.
        case {
            "is_byok": True,
            "cost": int() | float() as fee,
            "cost_details": {"upstream_inference_cost": int() | float() as upstream},
        }:
            cost = fee + upstream
        case {"cost": int() | float() as stated}:
            cost = stated
        case {"cost": {"total_cost": int() | float() as stated}}:
            cost = stated
        case {"cost_in_usd_ticks": int(ticks)} if count(ticks):
            cost = ticks / _TICKS_IN_A_DOLLAR
        case _:
            return None
    if not 0 <= cost < 10**9:
        return None
    return float(cost)


def openai_tokens(usage: Json, input_key: str, output_key: str) -> Tokens:
    """Read a usage's counts. OpenAI includes cached tokens in the input, but not all servers do."""
    details = mapping(usage.get(f"{input_key}_details"))
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    read = count(cached or usage.get("cached_tokens")) or 0
    sent = count(usage.get(input_key))
    got = count(usage.get(output_key))
    reasoning = count(mapping(usage.get(f"{output_key}_details")).get("reasoning_tokens")) or 0
    if sent is not None and read > sent:  # This server counts cached tokens beside the input.
        sent += read
    if sent is not None and got is not None:  # xAI and Google count reasoning only in the total.
        only_in_total = max(0, (count(usage.get("total_tokens")) or 0) - sent - got)
        got += only_in_total
        reasoning = max(reasoning, only_in_total)
    return Tokens(sent, got, read, count(details.get("cache_write_tokens")) or 0, reasoning)


class _ChatAssembly(StreamAssembly):
    """Joins the chunks of a streamed completion, choice by choice."""

    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[int, _ChoiceAssembly] = {}

    def add(self, event: Json) -> None:
        self.fields.update((key, value) for key, value in event.items() if value)
        for part in mappings(event.get("choices")):
            index = count(part.get("index")) or 0
            if index not in self._choices:
                self._choices[index] = _ChoiceAssembly(index)
            self._choices[index].add(part)

    def body(self) -> Json:
        self.fields.pop("obfuscation", None)
        choices = [self._choices[index].whole() for index in sorted(self._choices)]
        kind = "chat.completion"
        if any("text" in choice for choice in choices):
            kind = "text_completion"
        return {**self.fields, "object": kind, "choices": choices}


class ChatCompletions(OpenAiFormat):
    """``POST /v1/chat/completions``."""

    api = "chat"
    path = "/chat/completions"
    price_flavor = "chat"
    assembly = _ChatAssembly

    def is_last(self, data: Any) -> bool:
        return isinstance(data, str) and data.startswith("[DONE]")

    def finish_reason(self, body: Json) -> str | None:
        choice = _first_choice(body)
        reason = word(choice.get("finish_reason"))
        # With a forced tool, and on some servers always, a call is reported as `stop`.
        if reason == "stop" and mapping(choice.get("message")).get("tool_calls"):
            return "tool_calls"
        return _REASONS.get(reason or "", reason)

    def usage(self, body: Json) -> Any:
        for place in (body, mapping(body.get("x_groq")), _first_choice(body)):
            if place.get("usage"):
                return place["usage"]
        return None

    def tokens(self, usage: Json) -> Tokens:
        return openai_tokens(usage, "prompt_tokens", "completion_tokens")

    def provider_tools(self, body: Json) -> list[ProviderToolRun]:
        """Return the `executed_tools` of a reply, which only Groq has."""
        message = mapping(_first_choice(body).get("message"))
        # A stream lists a tool when it starts, and again with its output.
        latest = {}
        for number, tool in enumerate(mappings(message.get("executed_tools"))):
            latest[str(tool.get("index", number))] = tool
        runs = []
        for tool in latest.values():
            arguments = parsed_arguments(word(tool.get("arguments")) or "{}")
            name = str(tool.get("name") or tool.get("type"))
            runs.append(ProviderToolRun(name, arguments, tool.get("output")))
        return runs

    def choices(self, reply: Json) -> list[Any] | None:
        match reply:
            case {"choices": list(choices)}:
                return choices
            case {"text": str(text), "finish_reason": _}:  # a choice of Completions
                return [text]
        return None

    def read_turn(self, turn: Json, parts: list[Part]) -> list[Part]:
        if turn.get("tool_call_id") is not None:
            return [ToolResult(str(turn["tool_call_id"]), tuple(parts))]
        reasoning = _reasoning_in(turn)
        if reasoning:
            parts = [ThinkingPart(reasoning), *parts]
        listed = mappings(turn.get("tool_calls") or [turn.get("function_call")])
        # Some servers send an empty call, with no name, in every reply.
        calls = [call for call in map(_read_call, listed) if call.name]
        if calls:
            # LangChain lists a call both here and in the content.
            parts = [part for part in parts if not isinstance(part, ToolCall)]
            parts += calls
        return parts

    def read_block(self, block: Json) -> Part | None:
        if block.get("type") == "tool_call":
            return _read_call(block)
        return None

    def match_body(self, body: Json) -> FormatMatch:
        roles = {str(message.get("role")) for message in mappings(body.get("messages"))}
        if roles & {"system", "developer", "tool"}:
            return FormatMatch.CERTAIN
        if "messages" in body:
            return FormatMatch.POSSIBLE
        return FormatMatch.NO


class TextCompletions(ChatCompletions):
    """``POST /v1/completions``, which continues a text."""

    api = "completions"
    operation = "text_completion"
    path = "/completions"
    body_keys = ("prompt",)
    growing_keys = ("text",)

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "prompt" in body and (is_from_sdk or "model" in body)

    def match_body(self, body: Json) -> FormatMatch:
        if isinstance(body.get("prompt"), (str, list)):
            return FormatMatch.LIKELY
        return FormatMatch.NO


class OpenAiEmbeddings(OpenAiFormat):
    """``POST /v1/embeddings``."""

    api = operation = price_flavor = "embeddings"
    path = "/embeddings"
    body_keys = ("input",)

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        return "input" in body and (is_from_sdk or "model" in body)

    def tokens(self, usage: Json) -> Tokens:
        if not usage:
            return Tokens()
        return Tokens(count(first_present(usage, ("prompt_tokens", "total_tokens"))), 0)

    def choices(self, reply: Json) -> list[Any] | None:
        vectors = [one["embedding"] for one in mappings(reply.get("data")) if "embedding" in one]
        if not vectors:
            return None
        return vectors_note(vectors)

    def match_body(self, body: Json) -> FormatMatch:
        if "input" in body and "embed" in str(body.get("model")):
            return FormatMatch.CERTAIN
        return FormatMatch.NO


def _first_choice(body: Json) -> Json:
    return next(iter(mappings(body.get("choices"))), {})


def _reasoning_in(turn: Json) -> str:
    """Return a turn's reasoning, from whichever of three fields the server has used."""
    reasoning = word(turn.get("reasoning_content")) or word(turn.get("reasoning"))
    if reasoning:
        return reasoning
    details = mappings(turn.get("reasoning_details"))
    return "".join(word(detail.get("text") or detail.get("summary")) or "" for detail in details)


def _read_call(call: Json) -> ToolCall:
    details = mapping(call.get("function") or call.get("custom")) or call
    arguments = first_present(details, ("arguments", "input", "args"), default={})
    return tool_call(call.get("id"), details.get("name"), arguments)


class _ChoiceAssembly:
    """Joins the deltas of one choice."""

    def __init__(self, index: int) -> None:
        self._fields: Json = {"index": index, "finish_reason": None}
        self._message: Json = {"role": "assistant", "content": None}
        self._calls: list[Json] = []
        self._latest_call: dict[
            object, Json
        ] = {}  # by index and by id; under None, the last of all

    def add(self, part: Json) -> None:
        delta = dict(mapping(part.get("delta")))
        for piece in mappings(delta.pop("tool_calls", None)):
            # `_merge_delta` skips None, so the call gets no `index`, as without streaming.
            _merge_delta(self._call_for(piece), {**piece, "index": None})
        _merge_delta(self._message, delta)
        others = {key: part[key] for key in ("text", "logprobs", "usage") if part.get(key)}
        _merge_delta(self._fields, others)
        if part.get("finish_reason"):
            self._fields["finish_reason"] = part["finish_reason"]

    def _call_for(self, piece: Json) -> Json:
        """Return the tool call that a piece belongs to, which may be a new one."""
        index = count(piece.get("index"))
        call_id = word(piece.get("id"))
        call = self._continued_call(index, call_id, mapping(piece.get("function")))
        if call is None:
            call = {}
            self._calls.append(call)
        for key in (index, call_id, None):
            self._latest_call[key] = call
        return call

    def _continued_call(
        self, index: int | None, call_id: str | None, function: Json
    ) -> Json | None:
        """Return the tool call that a streamed piece continues; None if it begins one.

        Some servers number no calls, some number them all 0, and some give them no id.
        """
        if index is None and call_id:
            return self._latest_call.get(call_id)
        call = self._latest_call.get(index)
        if not call or not function.get("name"):
            return call
        if call_id and call.get("id") and call_id != call["id"]:
            return self._latest_call.get(call_id)
        so_far = mapping(call.get("function")).get("arguments")
        is_closed = isinstance(so_far, GrowingText) and so_far[-1].endswith("}")
        if is_closed and not call_id and str(function.get("arguments")).startswith("{"):
            return None
        return call

    def whole(self) -> Any:
        """Return the choice as a reply that is not streamed has it."""
        if "text" in self._fields:
            return joined(self._fields)
        message = dict(self._message)
        if self._calls:
            message["tool_calls"] = self._calls
        return joined({**self._fields, "message": message})


def _merge_delta(whole: Json, delta: Json) -> None:
    """Add a delta to what has come so far: texts and lists grow, and other values replace."""
    for key, value in delta.items():
        so_far = whole.get(key)
        if isinstance(value, str) and key not in _SENT_WHOLE:
            if type(so_far) is list:
                _extend_parts(so_far, _as_parts(value))
            else:
                grow(whole, key, value)
        elif isinstance(value, dict):
            whole[key] = mapping(so_far)
            _merge_delta(whole[key], value)
        elif isinstance(value, list):
            if type(so_far) is not list:
                whole[key] = _as_parts(joined(so_far))
            _extend_parts(whole[key], value)
        elif value not in (None, ""):
            whole[key] = value


def _as_parts(text: object) -> list[Any]:
    """Return a text as a list of parts.

    A content may change between a text and a list of parts while it is streamed.
    """
    if not word(text):
        return []
    return [{"type": "text", "text": text}]


def _extend_parts(parts: list[Any], later: list[Any]) -> None:
    """Append parts, except that one which continues the last is merged into it."""
    for part in later:
        last = mapping(parts[-1]) if parts else {}
        new = mapping(part)
        is_same = all(last.get(key) == new.get(key) for key in ("type", "index"))
        if is_same and new.get("type") in _CONTINUED:
            _merge_delta(last, new)
        else:
            parts.append(part)
