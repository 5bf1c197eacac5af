"""The one pipeline for users' data: copy into plain JSON values, mask secrets, then truncate.

The order matters, because a truncated secret matches nothing. Nothing here raises: a value that
cannot be copied is replaced by a note, and the rest is kept.
"""

from __future__ import annotations

from enum import IntEnum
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
_VALUE_KEYS = ("value", "Value", "ParameterValue")
_NAME_KEYS = ("name", "Name", "key", "Key", "ParameterKey")


class Secrecy(IntEnum):
    """What the keys above a value say of it."""

    OPEN = 0
    HIDDEN_IF_RANDOM = 1
    HIDDEN = 2


_OPEN = Secrecy.OPEN  # Looking up an enum's member is slow, and this one is needed for every value.


class _Copy:
    """One walk over a value, which copies it and passes each text through `treat_text`."""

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

    def of(self, value: Any, secret: Secrecy = _OPEN) -> Any:
        """Return the plain copy of a value."""
        kind = type(value)
        if kind is str:
            if secret and _is_hidden(value, secret):
                return MASK
            return self._treat_text(value)
        if value is None or kind is bool:
            return value
        if kind is int or kind is float:
            if secret and secret is Secrecy.HIDDEN:
                return MASK
            return _plain_number(value)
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

    def _compound(self, value: Any, secret: Secrecy) -> Any:
        if isinstance(value, dict):
            return self._mapping(value, secret)
        if isinstance(value, (list, tuple)):
            return self._sequence(value, secret)
        from sfa_logging._masking.objects import simplify

        return self.of(simplify(value, self._default or JsonDefault.get().default), secret)

    def _mapping(self, mapping: dict[Any, Any], secret: Secrecy) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        # An object under a secret key may hold keys, but may as well be a schema.
        inherited = min(secret, Secrecy.HIDDEN_IF_RANDOM)
        for key, value in list(mapping.items()):
            if self._items_left <= 0:
                copy[CUT] = f"[{len(mapping) - len(copy)} more cut]"
                break
            self._items_left -= 1
            if type(key) is str:
                name = self._treat_text(key)
            else:
                name = as_text(self.of(_decoded(key)))
            while name in copy:  # as with the keys 1 and "1", or two masked ones
                name += f"#{len(copy)}"
            copy[name] = self.of(value, _secrecy_of_member(name, mapping) or inherited)
        return copy

    def _sequence(self, items: list[Any] | tuple[Any, ...], secret: Secrecy) -> list[Any]:
        if not secret and _MANY < len(items) <= self._items_left and _are_plain_numbers(items):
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
            is_labelled = follows_label
            if fields:
                is_labelled = is_secret_key(fields[index])
            copy.append(self.of(item, Secrecy.HIDDEN if is_labelled else secret))
            follows_label = type(item) in (str, bytes) and _labels_a_secret(item, items)
        if _is_command(copy):
            _mask_passwords(copy)
        return copy


def _are_plain_numbers(items: list[Any] | tuple[Any, ...]) -> bool:
    """Check a long list, such as an embedding, at once: item by item would be slow."""
    return set(map(type, items)) in ({int}, {float}) and sum(map(abs, items)) < 1e300


def _is_command(items: list[Any]) -> bool:
    is_words = 1 < len(items) <= _MOST_ARGUMENTS and all(type(item) is str for item in items)
    return is_words and any(item.startswith("-") for item in items)


def _mask_passwords(arguments: list[str]) -> None:
    """Mask the values of options such as mysql's ``-p``, which to another program is a port."""
    from sfa_logging._masking.places import find_in_arguments

    for index, start in find_in_arguments(arguments):
        arguments[index] = arguments[index][:start] + MASK


def _secrecy_of_member(key: str, mapping: dict[Any, Any]) -> Secrecy:
    if key in _VALUE_KEYS:
        key = _name_beside(mapping)
    if key == "token" and "logprob" in mapping:  # It is a piece of a word.
        return _OPEN
    return _secrecy_of_name(key[-_LONGEST_LABEL:])


def _name_beside(pair: dict[Any, Any]) -> str:
    """Return the name in a pair such as ``{"name": "DB_PASSWORD", "value": x}``."""
    for key in _NAME_KEYS:
        if type(pair.get(key)) is str:
            return str(pair[key])
    return ""


@lru_cache(maxsize=1024)
def _secrecy_of_name(name: str) -> Secrecy:
    if not has_hint(name):
        return _OPEN
    from sfa_logging._masking.names import NameKind, judge_name

    kind = judge_name(name)
    if kind >= NameKind.SECRET:
        return Secrecy.HIDDEN
    if kind is NameKind.PERHAPS:
        return Secrecy.HIDDEN_IF_RANDOM
    return _OPEN


def _is_hidden(text: str, secrecy: Secrecy) -> bool:
    if secrecy is Secrecy.HIDDEN:
        return bool(text)
    from sfa_logging._masking.words import is_random_word

    return is_random_word(text)


def _decoded(label: Any) -> Any:
    """Decode a header's name that came as bytes, or it would be judged in base64."""
    if type(label) is bytes:
        return label.decode("utf-8", "replace")
    return label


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


def _plain_number(number: float) -> float | str | None:
    if isinstance(number, int):
        bits = number.bit_length()
        if bits > _LARGEST_INTEGER_BITS:
            return f"[integer of {bits} bits]"
    elif number - number != 0:  # NaN and infinity are not JSON.
        return None
    return number


def snapshot(value: object, most_items: int = MOST_ITEMS) -> Any:
    """Copy a value as it is now, to be passed to `clean` or `summarize` later.

    Text is not masked yet, since a secret may become known between now and then.
    """
    if type(value) is str:
        return value
    return _Copy(str, most_items).of(value)


def clean(value: object, *, longest_text: int | None = None) -> Any:
    """Return a masked copy that is made of plain JSON values only."""
    if longest_text is not None:
        return _Copy(partial(clean_text, longest=longest_text), MOST_ITEMS).of(value)
    if type(value) is str:
        return mask(value)
    return _Copy(masker(), MOST_ITEMS).of(value)


def clean_with(default: Callable[[Any], Any] | None, value: object) -> Any:
    """Do what `clean` does, asking `default` first about what JSON does not know."""
    return _Copy(masker(), MOST_ITEMS, default).of(value)


def clean_text(text: str, longest: int) -> str:
    """Mask text and cut it visibly, reading no more of it than that takes."""
    if not text:
        return text
    if len(text) > longest + 2 * _LOOKAHEAD:
        start = mask(text[: longest + 2 * _LOOKAHEAD])
        if len(start) > longest + _LOOKAHEAD:
            return truncate(start, longest)
    return truncate(mask(text), longest)


def clean_name(value: object) -> str:
    """Return the masked text that stands for the name of an agent, span or outcome."""
    if type(value) is not str:
        value = as_text(clean(value))
    return clean_text(value, LONGEST_NAME)


def summarize(value: object) -> str:
    """Return the masked text of at most 500 characters that stands for a value in the log."""
    if value is None or type(value) is str:
        return clean_text(value or "", SUMMARY_LENGTH)
    start = _Copy(lambda text: clean_text(text, SUMMARY_LENGTH), SUMMARY_LENGTH).of(value)
    return truncate(as_text(start), SUMMARY_LENGTH)


def join_arguments(arguments: Iterable[object]) -> str:
    """Return a command's arguments as one line, without the values of secret flags."""
    return " ".join(map(as_text, snapshot(list(arguments))))
