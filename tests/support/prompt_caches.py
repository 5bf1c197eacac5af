"""A conversation with a provider that has a prompt cache, in each of three wire formats.

A token is four characters of the request's JSON. The cache holds every prompt that was sent.
"""

import json

import httpx

from sfa_logging._base.cache import length_of_shared_start
from tests.support.llm_server import Reply

RATES = {"input": 3, "output": 15, "cacheRead": 0.3}
CACHE_PRICES = {
    "SFA_LOGGING_PRICES": json.dumps({"claude-*": {**RATES, "cacheWrite": 3.75}, "*": RATES})
}
RULES = "Follow the style guide, and keep each change small. " * 160  # about 2,000 tokens
MODELS = {"openai": "gpt-test", "anthropic": "claude-test", "gemini": "gemini-test"}
_OUTPUT_TOKENS = 20


class CachedChat:
    """`use` makes one call, whose reply asks for a tool, and adds that tool's result."""

    def __init__(self, provider, server, task="Fix the build", *, marks=True):
        self.provider = provider
        self.model = MODELS[provider]
        self.system = RULES
        self.task = task
        self.turns = []  # of (id, tool, arguments, result)
        self.cache = []
        self.marks = marks  # whether requests to Anthropic ask for the cache
        self._server = server
        self._calls = 0

    def use(self, tool, result, **arguments):
        self._calls += 1
        call_id = f"{self.task[:4]}{self._calls}"
        path, body, prompt = getattr(self, f"_{self.provider}_request")()
        sent = len(prompt) // 4
        cached = max((length_of_shared_start(old, prompt) for old in self.cache), default=0) // 4
        cached = cached // 128 * 128 if cached >= 1024 and self.marks else 0
        self.cache.append(prompt)
        reply = getattr(self, f"_{self.provider}_reply")((call_id, tool, arguments), sent, cached)
        headers = {"content-type": "application/json"}
        self._server.script(Reply(body=json.dumps(reply).encode(), headers=headers))
        with httpx.Client(verify=False, trust_env=False) as client:
            client.post(self._server.url + path, json=body).raise_for_status()
        self.turns.append((call_id, tool, arguments, result))

    def _prompt(self, turns):
        return json.dumps([self.model, self.system, turns])

    def _openai_request(self):
        turns = [{"role": "user", "content": self.task}]
        for *asked, result in self.turns:
            turns.append(_openai_message(*asked))
            turns.append({"role": "tool", "tool_call_id": asked[0], "content": result})
        messages = [{"role": "system", "content": self.system}, *turns]
        body = {"model": self.model, "messages": messages}
        return "/v1/chat/completions", body, self._prompt(turns)

    def _openai_reply(self, asked, sent, cached):
        usage = {
            "prompt_tokens": sent,
            "completion_tokens": _OUTPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        choice = {"message": _openai_message(*asked), "finish_reason": "tool_calls"}
        return {"model": self.model, "choices": [choice], "usage": usage}

    def _anthropic_request(self):
        turns = [{"role": "user", "content": [{"type": "text", "text": self.task}]}]
        for *asked, result in self.turns:
            turns.append(_anthropic_message(*asked))
            answer = {"type": "tool_result", "tool_use_id": asked[0], "content": result}
            turns.append({"role": "user", "content": [answer]})
        prompt = self._prompt(turns)
        if self.marks:
            turns[-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
        body = {"model": self.model, "max_tokens": 99, "system": self.system, "messages": turns}
        return "/v1/messages", body, prompt

    def _anthropic_reply(self, asked, sent, cached):
        written = sent - cached if self.marks else 0
        usage = {
            "input_tokens": sent - cached - written,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": written,
            "output_tokens": _OUTPUT_TOKENS,
        }
        facts = {"type": "message", "model": self.model, "stop_reason": "tool_use", "usage": usage}
        return {**_anthropic_message(*asked), **facts}

    def _gemini_request(self):
        turns = [{"role": "user", "parts": [{"text": self.task}]}]
        for *asked, result in self.turns:
            turns.append(_gemini_message(*asked))
            answer = {"name": asked[1], "response": {"output": result}}
            turns.append({"role": "user", "parts": [{"functionResponse": answer}]})
        body = {"systemInstruction": {"parts": [{"text": self.system}]}, "contents": turns}
        return f"/v1beta/models/{self.model}:generateContent", body, self._prompt(turns)

    def _gemini_reply(self, asked, sent, cached):
        usage = {
            "promptTokenCount": sent,
            "cachedContentTokenCount": cached,
            "candidatesTokenCount": _OUTPUT_TOKENS,
        }
        candidate = {"content": _gemini_message(*asked), "finishReason": "STOP"}
        return {"candidates": [candidate], "usageMetadata": usage}


def _openai_message(call_id, tool, arguments):
    function = {"name": tool, "arguments": json.dumps(arguments)}
    asked = {"id": call_id, "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [asked]}


def _anthropic_message(call_id, tool, arguments):
    asked = {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
    return {"role": "assistant", "content": [asked]}


def _gemini_message(call_id, tool, arguments):
    return {"role": "model", "parts": [{"functionCall": {"name": tool, "args": arguments}}]}


def source_file(number, tokens=300):
    """Return a tool's result of about that many tokens, which no other number gives."""
    return f"def step_{number}(value): return value + {number}; ".ljust(48) * (tokens // 12)
