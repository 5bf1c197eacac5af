"""A request's options and turns as sections, each of one origin.

What the model never reads is set aside, and what has no meaningful order is sorted. The formats are
told apart by their shapes, and no value is trusted to have the usual type.

An origin says who wrote a text: the user, the model or the environment. The functions that are
given `sections` note in its `set_aside` what they remove or reorder.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from sfa_logging._base.text import as_text
from sfa_logging._llm.json_values import Json, mapping, mappings
from sfa_logging._llm.volatile.origins import Origin, origin_of_role

BOOKKEEPING = "bookkeeping"
ORDER = "order"

_BOOKKEEPING_OPTION = re.compile(
    r"(?:\w+_)?metadata|requestMetadata|labels|user|safety_identifier|cache_control|cache_salt"
    r"|prompt_cache_(?:key|retention)|(?:litellm_)?(?:session|request|trace|user|user_prompt)_id"
)
_BOOKKEEPING_OF_A_TURN = re.compile(r"cache_control|(?:\w+_)?metadata(?:_\w+)?")
# A header that a client sends as a line of its system prompt, for the provider to take out.
BILLING_LINE = re.compile(r"^x-[a-z-]+-header: .*\n?", re.MULTILINE)
_INSTRUCTION_OPTIONS = ("system", "instructions", "systemInstruction", "system_instruction")
_TOOL_OPTIONS = ("tools", "functions", "toolConfig")

_TOOL_LISTS = ("tools", "functions", "functionDeclarations", "function_declarations")
_SETS_IN_A_SCHEMA = ("required", "enum")
_QUOTED_NAMES = re.compile(r"(?i)(?<=available: )'[\w.:-]+'(?:, '[\w.:-]+')+")
_LISTED_TOOL = re.compile(r"<(skill|tool|function|agent|subagent)>[^<]*(?:<(?!/?\1>)[^<]*)*</\1>")

_BLOCK_LISTS = ("content", "parts", "tool_calls")
_CALL_WRAPPERS = ("functionCall", "function_call", "toolUse")
_RESULT_WRAPPERS = ("functionResponse", "function_response", "toolResult")
_CALL_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "toolUseId", "id")
_RESULT_TYPE = re.compile(r"\w+_(?:call_output|result)|tool_search_output")
_REPLY_TYPE = re.compile(r"\w+_call|reasoning|thought|model_output")
_CALL_TYPE = re.compile(r"\w+_call|\w*tool_use|function|custom")


class TurnType(Enum):
    """Consecutive turns of one reply are read together, and so are the results that answer it."""

    REPLY = "reply"
    RESULTS = "results"
    OTHER = "other"


class Section(NamedTuple):
    """A JSON value of one origin, at a path such as ``messages[2].content[0]``."""

    path: str
    origin: Origin
    value: Any
    call_id: str | None = None  # taken out of the value, if that is a tool's call or result
    is_result: bool = False


@dataclass(slots=True)
class Sections:
    """What is compared of some options or turns, and what is not.

    `set_aside` has a text for each pair of a rule's name and what the rule was applied to.
    """

    compared: list[Section] = field(default_factory=list)
    set_aside: dict[tuple[str, str], str] = field(default_factory=dict)

    @property
    def call_ids(self) -> tuple[str, ...]:
        """The ids of the tool calls among them."""
        calls = [section for section in self.compared if not section.is_result]
        return tuple(call.call_id for call in calls if call.call_id is not None)

    def put_aside(self, rule: str, what: str, value: Any) -> None:
        self.set_aside[rule, what] = self.set_aside.get((rule, what), "") + as_text(value)


def sections_of_options(options: Json) -> Sections:
    """Read all that a request has besides its turns."""
    sections = Sections()
    for key in sorted(options):
        value = options[key]
        if _BOOKKEEPING_OPTION.fullmatch(key):
            sections.put_aside(BOOKKEEPING, key, value)
        elif key in _INSTRUCTION_OPTIONS:
            value = _tidy_instructions(value, sections)
            sections.compared.append(Section(key, Origin.ENVIRONMENT, value))
        elif key in _TOOL_OPTIONS:
            sections.compared.append(
                Section(key, Origin.ENVIRONMENT, _sorted(value, key, sections))
            )
        else:
            sections.compared.append(Section(key, Origin.TASK, _sorted(value, key, sections)))
    return sections


def comparable_options(options: Json) -> Json:
    """Return a request's options without bookkeeping, and with its tools and schemas sorted."""
    return {section.path: section.value for section in sections_of_options(options).compared}


def comparable_instructions(text: str) -> str:
    """Return a system prompt without billing lines, and with the tools that it lists sorted."""
    return str(_tidy_instructions(text, Sections()))


def _tidy_instructions(value: Any, sections: Sections) -> Any:
    """Return a system prompt without bookkeeping or empty blocks, and with listed tools sorted."""
    if isinstance(value, list):
        blocks = [_tidy_instructions(block, sections) for block in value]
        return [block for block in blocks if block != {"type": "text", "text": ""}]
    if isinstance(value, dict):
        fields = _without_bookkeeping(value, sections)
        return {key: _tidy_instructions(inner, sections) for key, inner in fields.items()}
    if not isinstance(value, str):
        return value
    for line in BILLING_LINE.findall(value):
        sections.put_aside(BOOKKEEPING, "billing line", line)
    return _with_listed_tools_sorted(BILLING_LINE.sub("", value), sections)


def _with_listed_tools_sorted(text: str, sections: Sections) -> str:
    """Sort elements such as ``<skill>`` in a prompt, which some agents list in a folder's order."""
    elements = [found[0] for found in _LISTED_TOOL.finditer(text)]
    if len(elements) < 2:
        return text
    sections.put_aside(ORDER, "tools in the prompt", _ranks(elements))
    in_order = iter(sorted(elements, key=lambda element: (_place_of_tag(element, text), element)))
    return _LISTED_TOOL.sub(lambda _: next(in_order), text)


def _place_of_tag(element: str, text: str) -> int:
    """Return where an element's opening tag first occurs, which keeps each kind together."""
    return text.index(element[: element.index(">") + 1])


def _ranks(texts: list[str]) -> list[int]:
    """Return the indexes of the texts in sorted order, which describes an order without them."""
    return sorted(range(len(texts)), key=texts.__getitem__)


def _sorted(value: Any, key: str, sections: Sections) -> Any:
    """Return an option with its lists of tools, and the sets in its schemas, in one order."""
    if isinstance(value, dict):
        fields = dict(value)
        if mapping(fields.get("cache_control")).get("type") == "ephemeral":
            sections.put_aside(BOOKKEEPING, "cache_control", fields.pop("cache_control"))
        return {name: _sorted(fields[name], name, sections) for name in sorted(fields)}
    if isinstance(value, str) and key == "description":
        return _QUOTED_NAMES.sub(lambda found: ", ".join(sorted(found[0].split(", "))), value)
    if not isinstance(value, list):
        return value
    items = [_sorted(item, "", sections) for item in value]
    if key in _TOOL_LISTS:
        sections.put_aside(ORDER, "tools", _ranks([_name_of_tool(item) for item in items]))
        items.sort(key=_name_of_tool)
    elif key in _SETS_IN_A_SCHEMA and all(isinstance(item, str) for item in items):
        if items != sorted(items):
            sections.put_aside(ORDER, f"a schema's {key}", items)
        items.sort()
    return items


def _name_of_tool(tool: Any) -> str:
    fields = mapping(tool)
    for owner in (fields, *mappings(list(fields.values()))):
        if isinstance(owner.get("name"), str):
            return str(owner["name"])
    return f"{fields.get('type')} {list(fields)}"


def type_of_turn(turn: Any) -> TurnType:
    fields = mapping(turn)
    if _origin_of_turn(fields) is Origin.REPLY:
        return TurnType.REPLY
    blocks = fields.get("content") or fields.get("parts")
    if _is_result(fields) or any(_is_result(block) for block in mappings(blocks)):
        return TurnType.RESULTS
    return TurnType.OTHER


def _origin_of_turn(turn: Json) -> Origin:
    if "role" in turn:
        return origin_of_role(str(turn["role"]))
    type_name = str(turn.get("type"))
    if _REPLY_TYPE.fullmatch(type_name):
        return Origin.REPLY
    return origin_of_role(type_name)


def _is_result(fields: Json) -> bool:
    if fields.get("role") in ("tool", "function") and "parts" not in fields:
        return True
    if _RESULT_TYPE.fullmatch(str(fields.get("type"))):
        return True
    return any(fields.get(key) for key in _RESULT_WRAPPERS)


def sections_of_turns(
    turns: list[Any], call_ids: tuple[str, ...], key: str = "", first_index: int = 0
) -> Sections:
    """Read consecutive turns of one type. `call_ids` are those of the reply before them.

    `key` and `first_index` say where the request has them.
    """
    sections = Sections()
    for index, turn in enumerate(turns, first_index):
        _add_turn(turn, f"{key}[{index}]", sections)
    if mapping(turns[0]).get("role") == "model":
        sections.compared = _with_chunks_joined(sections.compared)
    _sort_results(sections, call_ids)
    return sections


def _add_turn(turn: Any, path: str, sections: Sections) -> None:
    """Add a section for a turn and, unless it is a tool's result, one for each of its blocks."""
    if not isinstance(turn, dict):
        sections.compared.append(Section(path, Origin.TASK, turn))
        return
    origin = _origin_of_turn(turn)
    if _is_result(turn):
        sections.compared.append(_section_of(turn, path, origin, sections))
        return
    if origin is Origin.ENVIRONMENT:
        turn = _tidy_instructions(turn, sections)
        if "tools" in turn:  # Some clients declare their tools in a turn.
            turn["tools"] = _sorted(turn["tools"], "tools", sections)
    block_lists = [key for key in _BLOCK_LISTS if isinstance(turn.get(key), list)]
    head = {key: value for key, value in turn.items() if key not in block_lists}
    if "id" in head and ("role" in head or "call_id" in head):
        sections.put_aside(BOOKKEEPING, "a message's id", head.pop("id"))
    sections.compared.append(_section_of(head, path, origin, sections))
    for key in block_lists:
        for index, block in enumerate(turn[key]):
            sections.compared.append(_section_of(block, f"{path}.{key}[{index}]", origin, sections))


def _section_of(block: Any, path: str, origin: Origin, sections: Sections) -> Section:
    """Make a section of a turn or a block, and take out the id if it is a call or a result."""
    if not isinstance(block, dict):
        return Section(path, origin, block)
    fields = _without_bookkeeping(block, sections)
    is_result = _is_result(fields)
    if is_result:
        origin = Origin.ENVIRONMENT
    owner_of_id = None
    if is_result or _CALL_TYPE.fullmatch(str(fields.get("type"))):
        owner_of_id = fields
    for wrapper in _CALL_WRAPPERS + _RESULT_WRAPPERS:
        if isinstance(fields.get(wrapper), dict):
            owner_of_id = fields[wrapper] = dict(fields[wrapper])
    if owner_of_id is None:
        return Section(path, origin, fields)
    ids = [str(owner_of_id.pop(key)) for key in _CALL_ID_KEYS if key in owner_of_id]
    for other_id in ids[1:]:
        sections.put_aside(BOOKKEEPING, "a message's id", other_id)
    return Section(path, origin, fields, ids[0] if ids else None, is_result)


def _without_bookkeeping(fields: Json, sections: Sections) -> Json:
    kept = {}
    for key, value in fields.items():
        if _BOOKKEEPING_OF_A_TURN.fullmatch(key):
            sections.put_aside(BOOKKEEPING, key, value)
        else:
            kept[key] = value
    return kept


def _with_chunks_joined(sections: list[Section]) -> list[Section]:
    """Join the consecutive texts of one reply.

    Gemini's SDK sends each chunk of a reply back as a turn, so a path may lie across two.
    """
    joined = sections[:1]
    for section in sections[1:]:
        if section.value == sections[0].value:
            continue  # It only repeats the role.
        last = joined[-1]
        if list(mapping(section.value)) == list(mapping(last.value)) == ["text"]:
            text = f"{last.value['text']}{section.value['text']}"
            joined[-1] = last._replace(value={"text": text})
        else:
            joined.append(section)
    return joined


def _sort_results(sections: Sections, call_ids: tuple[str, ...]) -> None:
    """Put parallel results in the order of their calls, and note in each which call it answers."""
    places = [index for index, section in enumerate(sections.compared) if section.is_result]
    number_of_call = {call_id: number for number, call_id in enumerate(call_ids, 1)}
    results = []
    for place in places:
        result = sections.compared[place]
        number = number_of_call.get(result.call_id or "", 0)
        value = {**result.value, "answers call": number}
        results.append((number, _name_of_tool(result.value), result._replace(value=value)))
    if len(results) > 1:
        sections.put_aside(ORDER, "parallel results", [result[:2] for result in results])
    results.sort(key=lambda result: result[:2])
    for place, (_, _, result) in zip(places, results, strict=True):
        sections.compared[place] = result
