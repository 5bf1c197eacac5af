"""The one pipeline for users' data: copy into plain JSON values, mask secrets, then truncate.

The order matters, because a truncated secret matches nothing. Nothing here raises: a value that
cannot be copied is replaced by a note, and the rest is kept.
"""

from __future__ import annotations

from functools import lru_cache, partial

from sfa_logging._base.files import with_spare_descriptor
from sfa_logging._base.runtime import ProcessWide, raise_if_the_apps
from sfa_logging._base.text import CUT, as_text, truncate
from sfa_logging._masking.text import (
    MASK,
    has_hint,
    is_secret_flag,
    is_secret_key,
    mask,
    masker,
    secret_arguments,
    secrets_in_command,
    secrets_version,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from sfa_logging._masking.names import NameKind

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
# Beside one of these keys, `token` is a piece of text.
_TOKENIZER_KEYS = {"logprob", "logProbability", "start_offset", "token_str"}
# An object with one of these keys may say by its structure which of its fields are secret.
_RECORD_KEYS = {"value", "Value", "ParameterValue", "kty", "apiVersion", "selector", "element"}
_TELLING_KEYS = frozenset(_TOKENIZER_KEYS | _RECORD_KEYS)
# These name a currency as often as a secret.
_VAGUE_TOKENS = ("token", "fromtoken", "totoken", "selltoken", "buytoken", "basetoken")
_LOG_PROBABILITIES = ("logprobs", "logprobsResult", "top_logprobs")


class Secrecy:
    """What the keys above a value say of it, in rising order.

    These are plain numbers, because building an enum here would slow the start of every agent.
    """

    WORD_PIECES = -1  # in a model's log probabilities, where `token` and `password` are just words
    OPEN = 0
    HIDDEN_IF_RANDOM = 1
    HIDDEN_UNLESS_WORD = 2  # under `token`, which may be a currency or a piece of text
    HIDDEN = 3
    WHOLLY_HIDDEN = 4  # also in the objects within it


_UNIFORM = {Secrecy.WORD_PIECES, Secrecy.WHOLLY_HIDDEN}  # The keys below these change nothing.


class PlainCopy:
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

    def of(self, value: Any, secret: int = Secrecy.OPEN) -> Any:
        """Return the plain copy of a value. `secret` is its level of `Secrecy`."""
        kind = type(value)
        if kind is str:
            if secret and _is_hidden(value, secret):
                return MASK
            return self._treat_text(value)
        if value is None or kind is bool:
            return value
        if kind is int or kind is float:
            if secret and secret >= Secrecy.HIDDEN_UNLESS_WORD:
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

    def _compound(self, value: Any, secret: int) -> Any:
        """Copy a value that is no plain scalar: a container, or an object that is simplified."""
        if isinstance(value, dict):
            return self._mapping(value, secret)
        if isinstance(value, (list, tuple)):
            return self._sequence(value, secret)
        return self.of(_simplify(value, self._default or JsonDefault.get().default), secret)

    def _mapping(self, mapping: dict[Any, Any], secret: int) -> dict[str, Any]:
        """Copy a dict. A value is as secret as its key, its neighbours or the whole dict say."""
        copy: dict[str, Any] = {}
        is_uniform = secret in _UNIFORM
        inherited = secret
        if secret and not is_uniform:  # The object may hold keys, but may as well be a schema.
            inherited = Secrecy.HIDDEN_IF_RANDOM
        by_structure: dict[str, int] = {}
        if not is_uniform and not _TELLING_KEYS.isdisjoint(mapping):
            by_structure = _secrecy_by_structure(mapping, secret)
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
            if is_uniform:
                own = secret
            elif name in by_structure:
                own = by_structure[name]
            else:
                own = _secrecy_of_name(name[-_LONGEST_LABEL:])
            copy[name] = self.of(value, own or inherited)
        if "columns" in copy:
            _mask_columns(copy)
        return copy

    def _sequence(self, items: list[Any] | tuple[Any, ...], secret: int) -> list[Any]:
        """Copy a list or tuple, which may be a command, a table, or labels with their values."""
        if not secret and _MANY < len(items) <= self._items_left and _are_plain_numbers(items):
            self._items_left -= len(items)
            return list(items)
        copy: list[Any] = []
        fields = getattr(items, "_fields", ())  # of a named tuple
        label = ""  # the item before, if it says that this one is a secret
        for index, item in enumerate(items):
            if self._items_left <= 0:
                copy.append(f"[{len(items) - index} more cut]")
                break
            self._items_left -= 1
            own = secret
            if fields and is_secret_key(fields[index]):
                own = Secrecy.HIDDEN
            elif label and not fields:
                own = _secrecy_after(label, item)
            copy.append(self.of(item, own))
            label = ""
            if (
                type(item) in (str, bytes)
                and secret >= Secrecy.OPEN
                and _labels_a_secret(item, items)
            ):
                label = _decoded(item)
        if secret >= Secrecy.OPEN and copy and type(copy[0]) is str:
            _mask_arguments(copy)
        elif len(copy) > 1 and type(copy[0]) is list:
            copy[1:] = _masked_rows(copy[0], copy[1:])
        return copy


def _are_plain_numbers(items: list[Any] | tuple[Any, ...]) -> bool:
    """Check a long list, such as an embedding, at once: item by item would be slow."""
    return set(map(type, items)) in ({int}, {float}) and sum(map(abs, items)) < 1e300


def _secrecy_after(label: str, item: object) -> int:
    """Return the `Secrecy` of the item that follows a secret's flag or name in a list."""
    if label in ("token", "--token") and type(item) is str:
        from sfa_logging._masking.words import is_currency_symbol

        if is_currency_symbol(item):
            return Secrecy.OPEN
    return Secrecy.HIDDEN


def _mask_arguments(items: list[Any]) -> None:
    """If a list is a command, mask in place its secrets that no flag's name announces."""
    if len(items) > _MOST_ARGUMENTS or set(map(type, items)) != {str}:
        return
    for (previous, argument), start in secret_arguments().items():
        for index, item in enumerate(items):
            before = items[index - 1] if index else ""
            if item == argument and before in (previous, MASK):
                items[index] = item[:start] + MASK
    if any(item.startswith("-") for item in items):
        for index, start in secrets_in_command(items):
            items[index] = items[index][:start] + MASK


def _mask_columns(table: dict[str, Any]) -> None:
    """Mask in place the secret columns of a query's result or a data frame."""
    for key in ("rows", "data", "values"):
        if type(table["columns"]) is list and type(table.get(key)) is list:
            table[key] = _masked_rows(table["columns"], table[key])


def _masked_rows(header: list[Any], rows: list[Any]) -> list[Any]:
    """Mask the columns that have a secret's name, if `header` is a table's first row."""
    if not any(type(name) is str and has_hint(name) for name in header[:_MANY]):
        return rows
    from sfa_logging._masking.tables import masked_rows

    return masked_rows(header, rows, MASK)


def _secrecy_by_structure(record: dict[Any, Any], of_record: int) -> dict[str, int]:
    """Return the `Secrecy` of each field for which the object's other fields decide it."""
    if not _TOKENIZER_KEYS.isdisjoint(record):
        return {"token": Secrecy.WORD_PIECES}
    import sfa_logging._masking.records as records

    of_value = max(of_record, _secrecy_of_kind(records.judge_value_field(record)))
    secrecies = dict.fromkeys(records.VALUE_KEYS, of_value)
    secrecies.update(dict.fromkeys(records.marked_fields(record), Secrecy.WHOLLY_HIDDEN))
    return secrecies


@lru_cache(maxsize=1024)
def _secrecy_of_name(name: str) -> int:
    if name in _LOG_PROBABILITIES:
        return Secrecy.WORD_PIECES
    if name.lower().replace("_", "") in _VAGUE_TOKENS:
        return Secrecy.HIDDEN_UNLESS_WORD
    if not has_hint(name):
        return Secrecy.OPEN
    from sfa_logging._masking.names import judge_name

    return _secrecy_of_kind(judge_name(name))


def _secrecy_of_kind(kind: NameKind) -> int:
    from sfa_logging._masking.names import NameKind

    if kind >= NameKind.SECRET:
        return Secrecy.HIDDEN
    if kind is NameKind.PERHAPS:
        return Secrecy.HIDDEN_IF_RANDOM
    return Secrecy.OPEN


def _is_hidden(text: str, secrecy: int) -> bool:
    """Tell whether a text with this level of `Secrecy` is replaced whole by the mask."""
    if not text or secrecy == Secrecy.WORD_PIECES:
        return False
    if secrecy >= Secrecy.HIDDEN:
        return True
    from sfa_logging._masking.words import is_harmless_token, is_random_word

    if secrecy == Secrecy.HIDDEN_UNLESS_WORD:
        return not is_harmless_token(text)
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
    return PlainCopy(str, most_items).of(value)


def clean(value: object, *, longest_text: int | None = None) -> Any:
    """Return a masked copy that is made of plain JSON values only."""
    if longest_text is not None:
        return PlainCopy(partial(clean_text, longest=longest_text), MOST_ITEMS).of(value)
    if type(value) is str:
        return mask(value)
    return PlainCopy(masker(), MOST_ITEMS).of(value)


def clean_with(default: Callable[[Any], Any] | None, value: object) -> Any:
    """Do what `clean` does, asking `default` first about what JSON does not know."""
    return PlainCopy(masker(), MOST_ITEMS, default).of(value)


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
    start = PlainCopy(lambda text: clean_text(text, SUMMARY_LENGTH), SUMMARY_LENGTH).of(value)
    return truncate(as_text(start), SUMMARY_LENGTH)


def join_arguments(arguments: Iterable[object]) -> str:
    """Return a command's arguments as one line, without the values of secret flags."""
    secrets_version()  # Looks for secrets in the environment, which an argument may repeat.
    return " ".join(map(as_text, snapshot(list(arguments))))


@with_spare_descriptor
def _simplify(value: object, default: Callable[[Any], Any] | None) -> Any:
    from sfa_logging._masking.objects import simplify  # It loads python-json-logger.

    return simplify(value, default)
