"""What a span says without content: names, figures and outcomes, in the semantic conventions.

Nothing here may read an input, an output, an error's text, a step's thought or users' meta.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from sfa_logging._journal.fold import status_of
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.formats.wire import count, mapping
from sfa_logging._views.otel.runs import PlacedRun

Attributes = dict[str, Any]  # A value of None is left out.
_FIGURES = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "gen_ai.usage.cost")
_MAKERS = {
    r"([\w-]+\.)?(anthropic|amazon|meta|mistral|cohere)\.": "aws.bedrock",
    r"gpt-|chatgpt-|o\d|text-embedding-3": "openai",
    r"claude": "anthropic",
    r"(models/)?gemini": "gcp.gen_ai",
    r"grok": "x_ai",
    r"deepseek": "deepseek",
    r"(mi[sx]|magis|code|dev)s?tral": "mistral_ai",
    r"command": "cohere",
}


def describe_run(run: PlacedRun) -> tuple[str, Attributes]:
    """Return a run's span name and attributes. Backends add up `gen_ai.usage`, so it has none."""
    entry = run.entry
    attributes: Attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": entry.agent,
        "gen_ai.agent.version": entry.version,
        "gen_ai.conversation.id": entry.session_id or None,
        "process.executable.name": entry.agent,
        "process.exit.code": entry.exit_code,
        "sfa.kind": "run",
        "sfa.status": status_of(entry.exit_code),
        "sfa.depth": entry.depth,
        "sfa.call_chain": entry.call_chain,
        "sfa.parent_is_ambiguous": run.is_ambiguous or None,
    }
    if run.is_killed:
        attributes["process.exit.code"] = None
        attributes["sfa.status"] = "killed"
    if run.recorded:
        attributes["process.pid"] = run.recorded.process.get("pid")
    if run.run_id:
        attributes["sfa.run.id"] = run.run_id
        attributes["sfa.run.input_tokens"] = entry.input_tokens
        attributes["sfa.run.output_tokens"] = entry.output_tokens
        attributes["sfa.run.cost"] = entry.cost
    return f"invoke_agent {entry.agent}", attributes


def describe_span(
    span: RecordedSpan, usage: dict[RecordedSpan, Attributes]
) -> tuple[str, Attributes]:
    """Return a span's name and attributes, given the run's `usage_by_call`."""
    attributes: Attributes = {"sfa.kind": span.kind, "sfa.status": span.status}
    if span in usage:
        attributes |= _of_call(span)
        attributes |= usage[span]
        return f"{attributes['gen_ai.operation.name']} {span.name}", attributes
    if span.kind == "tool":
        attributes["gen_ai.operation.name"] = "execute_tool"
        attributes["gen_ai.tool.name"] = span.name
        attributes["gen_ai.tool.call.id"] = span.attributes.get("callId")
        attributes["sfa.inferred"] = span.attributes.get("inferred")
        return f"execute_tool {span.name}", attributes
    if span.kind == "step":
        return f"step {span.iteration}", attributes
    if span.kind == "node":
        attributes["sfa.node.type"] = span.attributes.get("type")
    return f"{span.kind} {span.name}", attributes


def usage_by_call(run: RecordedRun) -> dict[RecordedSpan, Attributes]:
    """Return figures for each call, which add up to the run's.

    What a wrapping span reported overrides the calls inside it, so it goes to the last of them.
    """
    usage = {call: dict(zip(_FIGURES, call.reported, strict=True)) for call in run.calls}
    for wrapper in reversed(run.spans.values()):
        if wrapper.kind != "llm" or wrapper in usage:
            continue
        inner = [usage[call] for call in wrapper.walk("llm") if call in usage]
        for name, figure in zip(_FIGURES, wrapper.reported, strict=True):
            if figure is not None:
                for figures in inner:
                    figures[name] = figure if figures is inner[-1] else None
    return usage


def _maker(model: str) -> str:
    """The conventions require a provider, and a manual span gives only its model's name."""
    return next((maker for start, maker in _MAKERS.items() if re.match(start, model)), "unknown")


def _of_call(call: RecordedSpan) -> Attributes:
    known = call.attributes
    reason, wire = known.get("finishReason"), WIRES.get(str(known.get("api")))
    cached = known.get("cacheReadTokens"), known.get("cacheWriteTokens")
    if wire:
        cached = wire.tokens(mapping(known.get("usage")))[2:4]
    attributes = {
        "gen_ai.operation.name": wire.operation if wire else "chat",
        "gen_ai.request.model": call.name,
        "gen_ai.request.stream": known.get("stream") or None,
        "gen_ai.provider.name": wire.served_by(str(known.get("url")))
        if wire
        else _maker(call.name),
        "gen_ai.usage.cache_read.input_tokens": count(cached[0]) or None,
        "gen_ai.usage.cache_creation.input_tokens": count(cached[1]) or None,
        "gen_ai.response.id": known.get("responseId"),
        "gen_ai.response.model": known.get("responseModel"),
        "gen_ai.response.finish_reasons": [str(reason)] if reason else None,
        "http.response.status_code": known.get("statusCode"),
        "sfa.request.id": known.get("requestId"),
        "sfa.replayed": known.get("replayed"),
    }
    with suppress(ValueError):  # Masking can leave a URL that does not parse.
        address = urlsplit(str(known.get("url") or ""))
        attributes["server.address"] = address.hostname
        attributes["server.port"] = address.port or {"http": 80, "https": 443}.get(address.scheme)
    return attributes
