"""Judging how much a value looks like a secret, and not like code, a placeholder or a type."""

from __future__ import annotations

import re
from enum import IntEnum

from sfa_logging._masking.names import NameKind
from sfa_logging._masking.words import compiled, is_random_word, looks_random, word_set, words_of


class Likeness(IntEnum):
    """How much a value looks like a secret."""

    WORD = 0  # postgres
    ODD = 1  # hunter2
    RANDOM = 2  # x7Kq2mZp


# `$NAME`, `${NAME}`, `{name}`, `{{ name }}`, `%s`, `%NAME%`, `<name>`, and what is masked already.
PLACEHOLDER = (
    r"\$[{(]|\{\{|\{[\w.]{0,64}[}!:\[(]|\{%|<%"
    r"|^(?:\$(?:[A-Z_][A-Z_0-9]*|[A-Za-z_]+|\d)\b|%[s(vdrq]|%[A-Za-z_]+%|[{<]|\*\*\*)"
)
_NEVER_A_SECRET = {
    "a placeholder": PLACEHOLDER,
    "a variable's name": r"^[A-Z]+(?:_[A-Z]+\d?)+$",
    "a path": r"^(?:(?:~|\.\.?)?/(?:[a-z._-]+|Users)(?:/|$)|[A-Z]:\\)",
    "a file's name": r"\.(?:pem|key|json|txt|ya?ml|py|[jt]s|html|gz|csv|zip)$",
    "a URL or ARN": r"^(?:[a-z+]{2,12}://|arn:)",
    "a class's dotted name": r"^(?:[a-z_]+\.){2,}(?:[A-Z][a-z]+)+$",
    "a Redux action": r"^[a-z]+/[a-z]+(?:[A-Z][a-z]+)+$",
    "an option": r"^(?:--|-\w$)",
    "a list or tag": r"^\[.*\]",
    "a version": r"^\d+(?:\.\d+)+$",
    "a time": r"^\d{4}-\d\d-\d\dT",
    "a blockchain address": r"^0x\w{40}$",
    "Docker's --secret": r"^(?:id|type)=",
    "a validation rule": r"^(?:required|nullable)\|",
    "a shortened example": r"\.\.\.|…|(?i:x{5})",
    "only punctuation": r"^[^A-Za-z0-9]*$",
}
_ANY_NON_SECRET = "|".join(_NEVER_A_SECRET.values())
CODE_NAME = r"[A-Za-z_]\w*(?:(?:[?!]?\.|::|->)[A-Za-z_]\w*)*"
_NUMBER = r"-?(?:0[xX][\da-fA-F]{1,16}|[\d_.,:/+-]+(?:e-?\d+|[a-zA-Z%]{1,3})?)"
_BIT_WIDTH = r"(?<!\d)(?:8|16|32|64|128|256|512)(?!\d)"  # as in `uint64`

# What stands where a secret could, in schemas, types, settings and examples.
_STAND_INS = word_set("""
    a and any authentication be bool boolean bytes callable can disabled empty enabled example
    expired false flag for here hidden in include incorrect insert int integer invalid is masked
    missing must nil no none not null number object of omit on option optional options or origin
    placeholder redacted required same str string text the to todo true undefined unknown unset
    value varchar was with yes your
""")
_LABEL_WORDS = word_set("access api auth authorization bearer key password pw pwd secret token x")


def is_never_a_secret(value: str) -> bool:
    return compiled(_ANY_NON_SECRET).search(value) is not None


def has_label_word(value: str) -> bool:
    """Recognise a value that talks of a secret, as `db_password` does."""
    return not _LABEL_WORDS.isdisjoint(words_of(value))


def is_stand_in(value: str, name: str, *, may_repeat_name: bool = False) -> bool:
    """Recognise `required`, `your-key-here`, and a value that only repeats its name."""
    if any(map(str.isdigit, value)):
        return False
    words = set(words_of(value))
    if not may_repeat_name:
        if words & _STAND_INS or words <= _LABEL_WORDS:
            words -= _LABEL_WORDS
        if words <= set(words_of(name)):
            return True
    return not words or "your" in words or (len(value) > 1 and words <= _STAND_INS)


def is_secret_field(value: str, kind: NameKind) -> bool:
    """Tell whether a value is a secret, given the kind of its name.

    The value must be data for certain, as a table's cell is, and never a name in code.
    """
    start = value[:200]
    if kind is NameKind.HARMLESS or is_never_a_secret(start) or is_stand_in(start, name=""):
        return False
    if kind is NameKind.PASSWORD:
        return True
    if kind is NameKind.SECRET:
        return len(start) >= 8 and likeness_of(start, is_password=False) >= Likeness.ODD
    return is_random_word(start)


def is_expression(value: str, following: str) -> bool:
    """Recognise a call, a subscript, a generic type, and what starts with a bracket or prefix."""
    if re.match(rf"[(\[]|[*&!@:~+-]+{CODE_NAME}(?:$|[,;)\]}}(\[])", value):
        return not looks_random(value, 12)
    if re.match(r"(?:!\d|[A-Za-z_$.]+)[,;)}].*[(:={]", value):  # a minified script
        return not looks_random(re.sub(r"[^\w,;]", " ", value), 10)
    found = re.match(rf"({CODE_NAME})(?:[(\[<{{](?!\d+[a-z]\b)|!\(|$)", value)
    if not found or (looks_random(found[1]) and re.search("[!#$%?@^~]", value)):
        return False
    has_bracket = found[0] != found[1]
    is_string_prefix = len(value) <= 2 and following in ("'", '"')  # as in f"..."
    return has_bracket or is_string_prefix


def likeness_of(value: str, *, is_password: bool) -> Likeness:
    if compiled(_NUMBER).fullmatch(value):
        return Likeness.WORD
    if not is_password and re.fullmatch(r"\w+(?:Auth|Key|Token|Secret|Credentials?)", value):
        return Likeness.WORD  # a name, such as Ed25519PrivateKey
    if looks_random(value):
        return Likeness.RANDOM
    has_symbol = re.search(r"\w[!@#$]", value) and not re.match(rf"{CODE_NAME}\.\w+!", value)
    is_passphrase = re.fullmatch(r"[a-z]+(?:-[a-z]+){3,}", value)
    if has_symbol or is_passphrase or _has_odd_digits(value, is_password=is_password):
        return Likeness.ODD
    return Likeness.WORD


def _has_odd_digits(value: str, *, is_password: bool) -> bool:
    """Recognise `hunter2`, but not `uint64`, `row1.key` or `password2`."""
    digits = re.sub(_BIT_WIDTH + r"|\D", "", value)
    is_code = re.match(r"[A-Za-z_][A-Za-z\d]*[_.+*/%|=<>,:]", value)
    if not digits or len(value) < 6 or is_code:
        return False
    return len(digits) > 1 or (is_password and not has_label_word(value))
