"""Gemini's Interactions API, whose conversations and replies are lists of typed steps."""

from __future__ import annotations

import re
from typing import Any

from sfa_logging._llm.bills import Bill, Charge, Tokens
from sfa_logging._llm.formats.assembly import StreamAssembly, grow, joined
from sfa_logging._llm.formats.google import GeminiGenerateContent, billed_searches, with_api_version
from sfa_logging._llm.formats.wire import FormatMatch, WireFormat
from sfa_logging._llm.json_values import Json, count, mapping, mappings, parsed_arguments, word
from sfa_logging._llm.parts import Part, ThinkingPart, tool_result, type_of
from sfa_logging._llm.provider_tools import ProviderToolRun, tool_note

_PATH = re.compile(r"/v1(?:alpha|beta)?\d*/(?:.*/)?interactions$")
_UNDER_WAY = ("queued", "in_progress")
_REASONS = {
    "completed": "stop",
    "requires_action": "tool_calls",
    "incomplete": "length",
    "requires_continuation": "length",
    "budget_exceeded": "length",
    "failed": "error",
}
_CONTENT_TYPES = ("text", "image", "audio", "video", "document")
# The names that generateContent has for the same figures.
_TOTALS = {
    "total_input_tokens": "promptTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
}
_MODALITIES = {
    "input_tokens_by_modality": "promptTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "tool_use_tokens_by_modality": "toolUsePromptTokensDetails",
}
_GENERATE_CONTENT = GeminiGenerateContent()


class _InteractionAssembly(StreamAssembly):
    """Joins the events of a streamed interaction, step by step."""

    def __init__(self) -> None:
        super().__init__()
        self._steps: dict[int, Json] = {}

    def add(self, event: Json) -> None:
        self.fields.update(mapping(event.get("interaction")))
        if event.get("event_type") == "interaction.status_update":
            self.fields["status"] = event.get("status")
        usage = event.get("usage") or mapping(event.get("metadata")).get("total_usage")
        if usage:
            self.fields["usage"] = usage
        match event:
            case {"index": int(index), "step": dict(step)}:
                self._steps[index] = step
            case {"index": int(index), "delta": dict(delta)}:
                _apply_delta(self._steps.setdefault(index, {"type": "model_output"}), delta)

    def body(self) -> Json:
        steps = [_finished_step(self._steps[index]) for index in sorted(self._steps)]
        body = {
            "object": "interaction",
            **self.fields,
            "steps": steps or self.fields.get("steps", []),
        }
        if body.get("status") in _UNDER_WAY:
            del body["status"]  # The stream was cut. It is no promise of a reply to be fetched.
        return body


def _apply_delta(step: Json, delta: Json) -> None:
    kind = type_of(delta)
    if kind in _CONTENT_TYPES:
        _add_content(step, "content", delta)
    elif kind == "thought_summary":
        _add_content(step, "summary", mapping(delta.get("content")))
    elif kind == "arguments_delta":
        grow(step, "partial_arguments", word(delta.get("arguments")) or "")
    elif kind.endswith("annotation_delta"):
        for block in mappings(step.get("content"))[-1:]:
            earlier = mappings(block.get("annotations"))
            block["annotations"] = earlier + mappings(delta.get("annotations"))
    else:  # a signature, or the arguments or result of one of Google's own tools
        step.update((key, value) for key, value in delta.items() if key != "type")


def _add_content(step: Json, key: str, block: Json) -> None:
    """Append a block to `step[key]`, unless it is text that continues the last one."""
    if not isinstance(step.get(key), list):
        step[key] = []
    blocks = step[key]
    if blocks and type_of(blocks[-1]) == type_of(block) == "text":
        grow(blocks[-1], "text", word(block.get("text")) or "")
    else:
        blocks.append(dict(block))


def _finished_step(step: Json) -> Any:
    finished = joined(step)
    arguments = word(finished.pop("partial_arguments", None))
    if arguments:
        finished["arguments"] = parsed_arguments(arguments)
    return finished


class GeminiInteractions(WireFormat):
    """``POST /v1beta/interactions``, for a model or for one of Google's agents."""

    api = "gemini-interactions"
    provider = "google"
    seller: str | None = "google"
    path = "/interactions"
    has_common_path = True
    fetch_path = r"/interactions/([^/:]+)([/:]cancel)?$"
    body_keys = ("input",)
    assembly = _InteractionAssembly
    changing_keys = ("event_id",)
    base_url = _GENERATE_CONTENT.base_url
    base_url_variable = _GENERATE_CONTENT.base_url_variable
    key_variable = _GENERATE_CONTENT.key_variable
    kept_headers = ("api-revision",)

    def is_at(self, path: str) -> bool:
        return path.endswith(self.path) and bool(_PATH.search(path))

    def is_request(self, body: Json, is_from_sdk: bool) -> bool:
        names_a_model = "model" in body or "agent" in body
        has_a_task = "input" in body or "previous_interaction_id" in body
        return names_a_model and (has_a_task or is_from_sdk)

    def is_sender(self, headers: Any) -> bool:
        return _GENERATE_CONTENT.is_sender(headers)

    def model(self, path: str, body: Json) -> str | None:
        return word(body.get("model")) or word(body.get("agent"))

    def served_by(self, url: str) -> str:
        if "/locations/" in url:
            return "gcp.vertex_ai"
        return "gcp.gemini"

    def is_last(self, data: Any) -> bool:
        if isinstance(data, str):
            return data.startswith("[DONE]")
        return self.finish_reason(mapping(mapping(data).get("interaction"))) is not None

    def error(self, data: Json) -> str | None:
        interaction = mapping(data.get("interaction")) or data
        if interaction.get("status") != "failed":
            return super().error(data)
        messages = [str(error.get("message")) for error in mappings(interaction.get("errors"))]
        return super().error(interaction) or "; ".join(messages) or "the interaction failed"

    def finish_reason(self, body: Json) -> str | None:
        status = word(body.get("status"))
        if status is None or status in _UNDER_WAY:
            return None
        return _REASONS.get(status, status)

    def awaited_id(self, body: Json) -> str | None:
        if body.get("status") in _UNDER_WAY:
            return word(body.get("id"))
        return None

    def tokens(self, usage: Json) -> Tokens:
        return _GENERATE_CONTENT.tokens(_as_usage_metadata(usage))

    def bill(self, body: Json) -> Bill:
        usage = mapping(body.get("usage"))
        searches = billed_searches(str(body.get("model")), _count_searches(body))
        charge = Charge(
            model=None,
            tokens=self.tokens(usage),
            usage=_as_usage_metadata(usage),
            units={"web_searches": searches},
        )
        return Bill([charge], self.seller, context={"service_tier": word(body.get("service_tier"))})

    def provider_tools(self, body: Json) -> list[ProviderToolRun]:
        steps = _reply_steps(body)
        results = _results_by_id(steps)
        runs = []
        for step in steps:
            call_id = word(step.get("id"))
            is_for_the_program = type_of(step) == "function_call" and call_id not in results
            if type_of(step).endswith("_call") and not is_for_the_program:
                name = word(step.get("name")) or type_of(step).removesuffix("_call")
                result = results.get(call_id or "", {})
                is_error = result.get("is_error") is True
                runs.append(
                    ProviderToolRun(
                        name, step.get("arguments"), result.get("result"), is_error, call_id
                    )
                )
        return runs

    def choices(self, reply: Json) -> list[Any] | None:
        is_reply = "status" in reply and isinstance(reply.get("steps"), list) and "id" in reply
        if not is_reply and reply.get("object") != "interaction":
            return None
        steps = _reply_steps(reply)
        results = _results_by_id(steps)
        # One of Google's agents lists the functions that it has already run itself.
        return [[step for step in steps if not _is_finished_function(step, results)]]

    def read_item(self, item: Json) -> Part | None:
        """Read a thought or a tool's result. The Responses format reads calls, which look alike."""
        kind = type_of(item)
        if kind == "thought":
            texts = [word(block.get("text")) or "" for block in mappings(item.get("summary"))]
            return ThinkingPart("".join(texts))
        if kind == "function_result":
            is_error = item.get("is_error") is True
            return tool_result(item.get("call_id"), item.get("result"), is_error=is_error)
        if kind.endswith("_result") and "call_id" in item:
            return tool_note(kind, item.get("result"))
        return None

    def match_body(self, body: Json) -> FormatMatch:
        own_keys = {"agent", "generation_config", "previous_interaction_id", "system_instruction"}
        is_gemini = str(body.get("model")).startswith("gemini") and "embed" not in body["model"]
        if "input" in body and (is_gemini or body.keys() & own_keys):
            return FormatMatch.CERTAIN
        return FormatMatch.NO

    def endpoint(self, base_path: str, model: str) -> str:
        return with_api_version(base_path) + self.path

    def with_model(self, url: str, body: Json, model: str) -> tuple[str, Json]:
        rest = {key: value for key, value in body.items() if key not in ("agent", "agent_config")}
        return super().with_model(url, rest, model)

    def key_headers(self, key: str) -> dict[str, str]:
        return _GENERATE_CONTENT.key_headers(key)


def _reply_steps(reply: Json) -> list[Json]:
    """Return the model's steps. An interaction that is fetched later begins with its input."""
    steps: list[Json] = []
    for step in mappings(reply.get("steps") or reply.get("outputs")):
        if type_of(step) == "user_input":
            steps = []
        else:
            steps.append(step)
    return steps


def _results_by_id(steps: list[Json]) -> dict[str, Json]:
    return {
        step["call_id"]: step
        for step in steps
        if word(step.get("call_id")) and type_of(step).endswith("_result")
    }


def _is_finished_function(step: Json, results: dict[str, Json]) -> bool:
    """Tell whether a step is a function's result, or a call whose result is in `results`."""
    if type_of(step) == "function_call":
        return word(step.get("id")) in results
    return type_of(step) == "function_result"


def _as_usage_metadata(usage: Json) -> Json:
    """Return a usage as generateContent spells it, which genai-prices can read."""
    metadata = {name: usage[key] for key, name in _TOTALS.items() if key in usage}
    for key, name in _MODALITIES.items():
        metadata[name] = [
            {"modality": str(share.get("modality")).upper(), "tokenCount": share.get("tokens")}
            for share in mappings(usage.get(key))
        ]
    return metadata


def _count_searches(reply: Json) -> int:
    for tool in mappings(mapping(reply.get("usage")).get("grounding_tool_count")):
        if type_of(tool) == "google_search":
            return count(tool.get("count")) or 0
    distinct: set[str] = set()
    for step in _reply_steps(reply):
        queries = mapping(step.get("arguments")).get("queries")
        if type_of(step) == "google_search_call" and isinstance(queries, list):
            distinct.update(filter(word, queries))
    return len(distinct)
