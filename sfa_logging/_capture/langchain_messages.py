"""Reading LangChain's messages and results into plain values."""

from __future__ import annotations

from typing import Any


def plain_prompt(prompt: Any) -> str | list[dict[str, Any]]:
    """Return what a model is asked, which is a text or a list of messages."""
    if isinstance(prompt, str):
        return prompt
    return [_plain_message(message) for message in prompt]


def _plain_message(message: Any) -> dict[str, Any]:
    kind = str(message.type).lower().removesuffix("messagechunk")
    plain = {
        "role": getattr(message, "role", None) or kind,
        "content": message.content,
        "tool_calls": getattr(message, "tool_calls", None) or None,
        "tool_call_id": getattr(message, "tool_call_id", None),
    }
    return {key: value for key, value in plain.items() if value is not None}


class LangChainReply:
    """The first generation of an `LLMResult`. Only that of a chat model has a message."""

    def __init__(self, result: Any) -> None:
        self._generation = _first_generation(result)
        self._message = getattr(self._generation, "message", None)
        self._usage = getattr(self._message, "usage_metadata", None) or {}
        self.text = getattr(self._generation, "text", "")

    def plain_message(self) -> dict[str, Any]:
        if self._message:
            return _plain_message(self._message)
        return {"role": "assistant", "content": self.text}

    def figures(self) -> dict[str, Any]:
        """Return the tokens, and perhaps the cost, as `LlmSpan.set_output` takes them."""
        if self._usage.get("total_cost") == 0:  # LangChain's mark on an answer from its cache
            return {"input_tokens": 0, "output_tokens": 0, "cost": 0}
        return {key: self._usage.get(key) for key in ("input_tokens", "output_tokens")}

    def cached_tokens(self) -> tuple[int, int]:
        """Return how many input tokens were read from the provider's cache, and written to it."""
        details = self._usage.get("input_token_details") or {}
        return details.get("cache_read") or 0, details.get("cache_creation") or 0

    def finish_reason(self) -> Any:
        details = dict(getattr(self._generation, "generation_info", None) or {})
        details.update(getattr(self._message, "response_metadata", {}))
        return details.get("finish_reason") or details.get("stop_reason")


def _first_generation(result: Any) -> Any:
    for generations in getattr(result, "generations", ()):
        if generations:
            return generations[0]
    return None
