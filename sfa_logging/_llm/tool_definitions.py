"""The tools that a request offers a model, spelt one way whatever its wire format."""

from __future__ import annotations

from typing import Any

from sfa_logging._llm.json_values import Json, first_present, mapping, mappings, word
from sfa_logging._llm.messages import parameters_of

_SCHEMA_KEYS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameters_json_schema",
)


def tool_definitions(request: Any) -> list[Json]:
    """Return each tool's `type` and `name`, and a function's `description` and `parameters`."""
    parameters = parameters_of(request)
    offered = mappings(parameters.get("tools")) + mappings(parameters.get("functions"))
    offered += mappings(mapping(parameters.get("toolConfig")).get("tools"))
    definitions = []
    for tool in offered:
        declarations = first_present(tool, ("functionDeclarations", "function_declarations"))
        for one in mappings(declarations) or [tool]:
            if one and "cachePoint" not in one:
                definitions.append(_definition(one))
    return definitions


def _definition(tool: Json) -> Json:
    details = mapping(first_present(tool, ("function", "custom", "toolSpec"))) or tool
    name = word(details.get("name"))
    if name is None:  # one of the provider's own, such as {"googleSearch": {}}
        kind = word(tool.get("type")) or next(iter(tool))
        return {"type": kind, "name": kind}
    definition: Json = {"type": word(tool.get("type")) or "function", "name": name}
    if details.get("description"):
        definition["description"] = details["description"]
    schema = first_present(details, _SCHEMA_KEYS)
    if schema:
        definition["parameters"] = mapping(schema).get("json", schema)  # Bedrock wraps it.
    return definition
