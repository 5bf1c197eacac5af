"""What a span says without content: names, figures and outcomes, in the semantic conventions.

Nothing here may read an input, an output, an error's text, a step's thought or users' meta.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from sfa_logging._journal.call_figures import tokens_of
from sfa_logging._journal.fold import status_of
from sfa_logging._journal.model import RecordedSpan
from sfa_logging._journal.usage import Usage
from sfa_logging._llm.formats import WIRES
from sfa_logging._views.otel.providers import provider_name
from sfa_logging._views.otel.runs import PlacedRun

Attributes = dict[str, Any]  # A value of None is left out.
_DEFAULT_PORTS = {"http": 80, "https": 443}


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
    if not run.has_line:
        attributes["process.exit.code"] = None
        attributes["sfa.status"] = entry.record["status"]
    if run.recorded:
        attributes["process.pid"] = run.recorded.process.get("pid")
    if run.run_id:
        attributes["sfa.run.id"] = run.run_id
        attributes["sfa.run.input_tokens"] = entry.input_tokens
        attributes["sfa.run.output_tokens"] = entry.output_tokens
        attributes["sfa.run.cost"] = entry.cost
        attributes["sfa.run.estimated_calls"] = Usage.of_line(entry).estimated_calls or None
    return f"invoke_agent {entry.agent}", attributes


def describe_span(span: RecordedSpan, usage: dict[RecordedSpan, Usage]) -> tuple[str, Attributes]:
    """Return a span's name and attributes, given the run's `usage_by_call`."""
    attributes: Attributes = {"sfa.kind": span.kind, "sfa.status": span.status}
    if span in usage:
        attributes |= _of_call(span)
        attributes |= _of_usage(span, usage[span])
        return f"{attributes['gen_ai.operation.name']} {span.name}", attributes
    if span.kind == "tool":
        attributes["gen_ai.operation.name"] = "execute_tool"
        attributes["gen_ai.tool.name"] = span.name
        attributes["gen_ai.tool.call.id"] = span.attributes.get("callId")
        attributes["sfa.inferred"] = span.attributes.get("inferred")
        if span.attributes.get("ranByProvider"):
            attributes["gen_ai.tool.type"] = "extension"
        return f"execute_tool {span.name}", attributes
    if span.kind == "step":
        return f"step {span.iteration}", attributes
    if span.kind == "node":
        attributes["sfa.node.type"] = span.attributes.get("type")
    return f"{span.kind} {span.name}", attributes


def _of_usage(call: RecordedSpan, share: Usage) -> Attributes:
    """Return a call's figures. Those of all calls add up to the run's."""
    tokens = tokens_of(call)
    return {
        "gen_ai.usage.input_tokens": share.input_tokens,
        "gen_ai.usage.output_tokens": share.output_tokens,
        "gen_ai.usage.cost": share.known_cost,
        "gen_ai.usage.cache_read.input_tokens": tokens.cache_read or None,
        "gen_ai.usage.cache_creation.input_tokens": tokens.cache_write or None,
        "gen_ai.usage.reasoning.output_tokens": tokens.reasoning or None,
        "sfa.usage.estimated": share.estimated_calls > 0 or None,
    }


def _of_call(call: RecordedSpan) -> Attributes:
    known = call.attributes
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": call.name,
        "gen_ai.request.stream": known.get("stream") or None,
        "gen_ai.response.id": known.get("responseId"),
        "gen_ai.response.model": known.get("responseModel"),
        "http.response.status_code": known.get("statusCode"),
        "sfa.request.id": known.get("requestId"),
        "sfa.replayed": known.get("replayed"),
    }
    wire = WIRES.get(str(known.get("api")))
    if wire:
        attributes["gen_ai.operation.name"] = wire.operation
    if known.get("finishReason"):
        attributes["gen_ai.response.finish_reasons"] = [str(known["finishReason"])]
    with suppress(ValueError):  # Masking can leave a URL that does not parse.
        address = urlsplit(str(known.get("url") or ""))
        attributes["server.address"] = address.hostname
        attributes["server.port"] = address.port or _DEFAULT_PORTS.get(address.scheme)
    attributes["gen_ai.provider.name"] = provider_name(call, attributes.get("server.address"))
    return attributes
