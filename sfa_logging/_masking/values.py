"""The one pipeline for users' data: copy into plain JSON values, mask secrets, then truncate.

The order matters, because a truncated secret matches nothing. Nothing here raises: a value that
cannot be copied is replaced by a note, and the rest is kept.
"""

from __future__ import annotations

from functools import lru_cache, partial

from sfa_logging._base.diagnostics import raise_if_the_apps
from sfa_logging._base.process_wide import ProcessWide
from sfa_logging._base.text import CUT, as_text, truncate
from sfa_logging._masking.text import MASK, has_hint, is_secret_flag, is_secret_key, mask, masker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

DEEPEST_NESTING = 64
MOST_ITEMS = 5_000_000
_MANY = 100  # more than a named tuple has, whose names may call for a mask
SUMMARY_LENGTH = 500
LONGEST_NAME = 200
_MOST_ARGUMENTS = 200
_LONGEST_LABEL = 100
_LARGEST_INTEGER_BITS = 2000  # Python can be set to refuse to print more than 640 digits.
# A secret that starts before a cut is recognised if it ends within this many characters after it.
_LOOKAHEAD = 32_768
# What the keys above a value say of it.
_OPEN, _HIDDEN_IF_RANDOM, _HIDDEN = range(3)
_VALUE_KEYS = ("value", "Value", "ParameterValue")
_NAME_KEYS = ("name", "Name", "key", "Key", "ParameterKey")


class _Copy:
    """One walk over a value."""

    __slots__ = ("_ancestors", "_default", "_items_left", "_treat_text")

    def __init__(
        self,
        treat_text: Callable[[str], str],
        most_items: int,
        default: Callable[[Any], Any] | None = None,
    ) -> None:
        self._default = default
        self._treat_text = treat_text
        self._items_left = most_items
        self._ancestors: list[int] = []

    def of(self, value: Any, secret: int = _OPEN) -> Any:
        kind = type(value)
        if kind is str:
            return MASK if secret and _is_hidden(value, secret) else self._treat_text(value)
        if value is None or kind is bool:
            return value
        if kind is int or kind is float:
            return MASK if secret == _HIDDEN else _number(value)
        if id(value) in self._ancestors:
            return "[circular reference]"
        if len(self._ancestors) >= DEEPEST_NESTING:
            return "[nested too deeply]"
        self._ancestors.append(id(value))
        try:
            if kind is dict:
                return self._mapping(value, secret)
            return self._compound(value, secret)
        except Exception as error:
            raise_if_the_apps(error)
            return f"[unprintable {kind.__name__}]"
        finally:
            self._ancestors.pop()

    def _compound(self, value: Any, secret: int) -> Any:
        if isinstance(value, dict):
            return self._mapping(value, secret)
        if isinstance(value, (list, tuple)):
            return self._sequence(value, secret)
        from sfa_logging._masking.objects import simplify

        return self.of(simplify(value, self._default or JsonDefault.get().default), secret)

    def _mapping(self, mapping: dict[Any, Any], secret: int) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        # In a model's log probabilities, `token` is a piece of a word.
        harmless = "token" if "logprob" in mapping else None
        # An object under a secret key may hold keys, but may as well be a schema.
        inherited = secret and _HIDDEN_IF_RANDOM
        for key, value in list(mapping.items()):
            if self._items_left <= 0:
                copy[CUT] = f"[{len(mapping) - len(copy)} more cut]"
                break
            self._items_left -= 1
            name = self._treat_text(key) if type(key) is str else as_text(self.of(_decoded(key)))
            while name in copy:  # as with the keys 1 and "1", or two masked ones
                name += f"#{len(copy)}"
            label = _name_beside(mapping) if name in _VALUE_KEYS else name
            own = _secrecy(label[-_LONGEST_LABEL:]) if label != harmless else _OPEN
            copy[name] = self.of(value, own or inherited)
        return copy

    def _sequence(self, items: list[Any] | tuple[Any, ...], secret: int) -> list[Any]:
        if secret == _OPEN and _MANY < len(items) <= self._items_left and _are_plain_numbers(items):
            self._items_left -= len(items)
            return list(items)
        copy: list[Any] = []
        fields = getattr(items, "_fields", ())  # of a named tuple
        follows_label = False
        for index, item in enumerate(items):
            if self._items_left <= 0:
                copy.append(f"[{len(items) - index} more cut]")
                break
            self._items_left -= 1
            is_labelled = is_secret_key(fields[index]) if fields else follows_label
            copy.append(self.of(item, _HIDDEN if is_labelled else secret))
            follows_label = type(item) in (str, bytes) and _labels_a_secret(item, items)
        return _without_passwords(copy) if _is_command(copy) else copy


def _are_plain_numbers(items: list[Any] | tuple[Any, ...]) -> bool:
    """Embeddings and a stream's times are far too many to look at one by one."""
    return set(map(type, items)) in ({int}, {float}) and sum(map(abs, items)) < 1e300


def _is_command(items: list[Any]) -> bool:
    is_words = 1 < len(items) <= _MOST_ARGUMENTS and all(type(item) is str for item in items)
    return is_words and any(item.startswith("-") for item in items)


def _without_passwords(arguments: list[str]) -> list[str]:
    """Only the program's name tells that ``-p`` is a password, and not a port."""
    from sfa_logging._masking.shapes import in_arguments

    for index, start in list(in_arguments(arguments)):
        arguments[index] = arguments[index][:start] + MASK
    return arguments


def _name_beside(pair: dict[Any, Any]) -> str:
    """Recognise ``{"name": "DB_PASSWORD", "value": x}``."""
    return next((pair[key] for key in _NAME_KEYS if type(pair.get(key)) is str), "")


@lru_cache(maxsize=1024)
def _secrecy(label: str) -> int:
    if not has_hint(label):
        return _OPEN
    from sfa_logging._masking.names import SECRET, judge_name

    kind = judge_name(label)
    return _HIDDEN if kind >= SECRET else _HIDDEN_IF_RANDOM if kind else _OPEN


def _is_hidden(text: str, secrecy: int) -> bool:
    if secrecy == _HIDDEN:
        return bool(text)
    from sfa_logging._masking.names import is_random_word

    return is_random_word(text)


def _decoded(label: Any) -> Any:
    """Headers often come as bytes, which would be judged as base64."""
    return label.decode("utf-8", "replace") if type(label) is bytes else label


def _labels_a_secret(item: str | bytes, items: list[Any] | tuple[Any, ...]) -> bool:
    """Recognise ``["--api-key", x]`` and pairs, but not a schema's ``["password", "user"]``."""
    name = _decoded(item[:_LONGEST_LABEL])
    if name.startswith("-") or len(items) != 2 or not name.replace("-", "_").isidentifier():
        return is_secret_flag(name)
    is_header = "-" in name or name.lower() in ("authorization", "cookie")
    return (is_header or isinstance(items, tuple)) and is_secret_key(name)


class JsonDefault(ProcessWide):
    """The program's own way to make plain what JSON does not know, as `json.dumps` takes it.

    It is needed here, and not where the line is serialised, since values are copied at once.
    """

    default: Callable[[Any], Any] | None = None


def _number(number: float) -> float | str | None:
    if isinstance(number, int):
        bits = number.bit_length()
        return number if bits <= _LARGEST_INTEGER_BITS else f"[integer of {bits} bits]"
    return number if number - number == 0 else None  # NaN and infinity are not JSON


def snapshot(value: object, most_items: int = MOST_ITEMS) -> Any:
    """Copy a value as it is now, to be passed to `clean` or `summarize` later.

    Text is not masked yet, since a secret may become known between now and then.
    """
    return value if type(value) is str else _Copy(str, most_items).of(value)


def clean(value: object, *, longest_text: int | None = None) -> Any:
    """Return a masked copy that is made of plain JSON values only."""
    if longest_text is not None:
        return _Copy(partial(clean_text, longest=longest_text), MOST_ITEMS).of(value)
    return mask(value) if type(value) is str else _Copy(masker(), MOST_ITEMS).of(value)


def clean_with(default: Callable[[Any], Any] | None, value: object) -> Any:
    """Do what `clean` does, asking `default` first about what JSON does not know."""
    return _Copy(masker(), MOST_ITEMS, default).of(value)


def clean_text(text: str, longest: int) -> str:
    """Mask text and cut it visibly, reading no more of it than that takes."""
    if len(text) > longest + 2 * _LOOKAHEAD:
        start = mask(text[: longest + 2 * _LOOKAHEAD])
        if len(start) > longest + _LOOKAHEAD:
            return truncate(start, longest)
    return truncate(mask(text), longest) if text else text


def clean_name(value: object) -> str:
    """Return the masked text that stands for the name of an agent, span or outcome."""
    return clean_text(value if type(value) is str else as_text(clean(value)), LONGEST_NAME)


def summarize(value: object) -> str:
    """Return the masked text of at most 500 characters that stands for a value in the log."""
    if value is None or type(value) is str:
        return clean_text(value or "", SUMMARY_LENGTH)
    start = _Copy(lambda text: clean_text(text, SUMMARY_LENGTH), SUMMARY_LENGTH).of(value)
    return truncate(as_text(start), SUMMARY_LENGTH)


def join_arguments(arguments: Iterable[object]) -> str:
    """Return a command's arguments as one line, without the values of secret flags."""
    return " ".join(map(as_text, snapshot(list(arguments))))
