"""Finding secrets by the structure of JSON and YAML that stands within a text.

The text may be cut off, escaped, a Python repr, or have line numbers, so it is not parsed whole.
"""

from __future__ import annotations

from collections.abc import Iterator

from sfa_logging._masking import records
from sfa_logging._masking.likeness import is_secret_field
from sfa_logging._masking.names import NameKind, judge_name
from sfa_logging._masking.shapes import Span
from sfa_logging._masking.words import compiled

_QUOTE = r"\\{0,3}[\"']"
_GAP = r"(?:\\[nrt]|[\s,\d→|:]){0,100}"  # between two members, perhaps with a line number
_OBJECT = rf"\{{(?={_GAP}{_QUOTE})[^{{}}]{{0,2048}}"
_TELLING_KEY = rf"(?:alue|kty|selector|element){_QUOTE}"
_MEMBER = (
    rf"{_GAP}{_QUOTE}(?P<key>[\w.-]{{1,80}}){_QUOTE} ?: ?"
    rf"(?:(?P<quote>{_QUOTE})(?P<text>(?:(?!(?P=quote))(?:[^\\\n]|\\.)){{0,16384}})(?P=quote)"
    r"|(?P<word>[\w.+-]{1,40})|\[[^\[\]{}]{0,400}\])"
)
_MOST_MEMBERS = 24
_KEY_BEFORE = rf"([\w.-]{{1,80}}){_QUOTE} ?: ?$"

_KUBERNETES_KIND = r"kind\"?: ?\"?(\w+)"
_KUBERNETES_START = r"apiVersion\"?:|\n---"
_YAML_DATA = r"(?m)^( *)(?:data|stringData):\r?\n((?:\1 .*\n?)+)"
_YAML_VALUE = r"(?m)^ *[\w.-]+: +[\"']?([^\s\"'|>][^\r\n\"']*)"
_JSON_DATA = r"\"(?:data|stringData)\": ?(\{)([^{}]*)"
_JSON_VALUE = r"\": ?\"([^\"]+)"


def find_in_objects(text: str) -> Iterator[Span]:
    """Yield the strings that an object's other fields, or its own key, show to be secrets."""
    telling_key = compiled(_TELLING_KEY)
    for found in compiled(_OBJECT).finditer(text):
        if telling_key.search(text, found.start(), found.end()):
            yield from _secrets_of_object(text, found.start())


def _secrets_of_object(text: str, start: int) -> Iterator[Span]:
    """Yield where the secret strings are in the object whose ``{`` is at `start`."""
    record, spans = _read_members(text, start + 1)
    value_kind = records.judge_value_field(record)
    own_key = compiled(_KEY_BEFORE).search(text[max(0, start - 90) : start])
    if own_key:
        value_kind = max(value_kind, judge_name(own_key[1]))
    kinds = dict.fromkeys(records.VALUE_KEYS, value_kind)
    kinds.update(dict.fromkeys(records.marked_fields(record), NameKind.PASSWORD))
    for key, span in spans.items():
        if key in kinds and is_secret_field(str(record[key]), kinds[key]):
            yield span


def _read_members(text: str, position: int) -> tuple[dict[str, object], dict[str, Span]]:
    """Read an object up to its first nested one. Return its fields, and where its strings are."""
    record: dict[str, object] = {}
    spans: dict[str, Span] = {}
    member = compiled(_MEMBER)
    for _ in range(_MOST_MEMBERS):
        found = member.match(text, position)
        if not found:
            break
        key = found["key"]
        if found["quote"]:
            record[key] = found["text"]
            spans[key] = found.span("text")
        else:
            record[key] = found["word"] in ("true", "True")
        position = found.end()
    return record, spans


def find_in_kubernetes_secrets(text: str) -> Iterator[Span]:
    """Yield every value in the data of each manifest whose kind is `Secret`."""
    starts = [found.start() for found in compiled(_KUBERNETES_START).finditer(text)]
    for start, end in zip([0, *starts], [*starts, len(text)], strict=True):
        kind = compiled(_KUBERNETES_KIND).search(text, start, end)
        if not kind or kind[1] != "Secret":
            continue
        for data, value in ((_YAML_DATA, _YAML_VALUE), (_JSON_DATA, _JSON_VALUE)):
            for block in compiled(data).finditer(text, start, end):
                for found in compiled(value).finditer(text, *block.span(2)):
                    if is_secret_field(found[1], NameKind.PASSWORD):
                        yield found.span(1)
