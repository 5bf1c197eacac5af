"""Judging the value of a command's option, where its flag alone does not tell.

To one program `-p` is a password, and to others a port, a prompt or a path. The name that the
program gives the option decides if we know it, and otherwise the look of the value.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from sfa_logging._masking.likeness import Likeness, is_never_a_secret, likeness_of
from sfa_logging._masking.names import NameKind, judge_flag, judge_name
from sfa_logging._masking.words import is_currency_symbol, is_random_word, looks_random

_SHORT_OPTION = r"-[pPkK]=?|-[tTsSwWa]$"  # `-Wl,...` and `-sName=...` are no such options
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_COMMIT = r"[0-9a-f]{7,12}|[0-9a-f]{40}"
# A pattern, an address, an assignment or a package's version.
_HAS_OTHER_MEANING = r"[\s\[\]|\\]|^[\^*]|\.\*|@[\w-]+\.\w|^[a-z_]+=[^=]|@[v\d]+$|^[A-Z_]{4,}=[^=]"


def is_secret_option_value(option: str, value: str) -> bool:
    """Tell whether a short option's value looks like the secret that its letter suggests."""
    if len(value) < 8 or is_never_a_secret(value) or re.search(_HAS_OTHER_MEANING, value):
        return False
    letter = option[1].lower()
    is_mixed_case = value not in (value.lower(), value.upper())
    if _is_strong_password(value):
        return letter in "pk" or (is_mixed_case and not value.startswith("+"))  # `date -s +%Y`
    if not re.fullmatch(r"[A-Za-z0-9]+|[\w+/-]{20,}=*", value):
        return False
    if "/" in value and not looks_random(value, 16):  # a path
        return False
    if letter == "k":
        return is_random_word(value) and not value.lower().startswith("test")  # `pytest -k`
    if letter == "p":
        return looks_random(value) and not re.fullmatch(f"{_UUID}|{_COMMIT}", value)
    # The other letters often take an id, which is in one case or has a prefix such as `run_`.
    return is_mixed_case and value.isalnum() and looks_random(value, 16)


def _is_strong_password(value: str) -> bool:
    """Recognise a password that was made to satisfy the usual rules, as `Tr0ub4dor&3x` was."""
    has_digit = re.search(r"\d", value) is not None
    is_mixed_case = value not in (value.lower(), value.upper())
    if "/" in value or not re.search("[A-Za-z]", value):
        return False
    if re.search("[!#$%&^]", value):
        return has_digit or re.search("[a-z].*[A-Z]", value[:200]) is not None
    return has_digit and is_mixed_case and re.search("[@*?~+=]", value) is not None


def find_option_values(arguments: list[str]) -> Iterator[tuple[int, int]]:
    """Yield each argument's index, and the offset in it, where an option's value looks secret."""
    if arguments[:1] == ["mkdir"]:
        return
    for index, argument in enumerate(arguments):
        if index and _is_secret_after_vague_flag(arguments[index - 1], argument):
            yield index, 0
        option = re.match(_SHORT_OPTION, argument)
        if not option:
            continue
        if option.end() < len(argument):
            if is_secret_option_value(argument, argument[option.end() :]):
                yield index, option.end()
        elif index + 1 < len(arguments) and is_secret_option_value(argument, arguments[index + 1]):
            yield index + 1, 0


def _is_secret_after_vague_flag(flag: str, value: str) -> bool:
    """Judge the value of a flag such as `--key` or `--pass`, which also take other things."""
    if not flag.startswith("--") or "=" in flag or judge_name(flag) is not NameKind.PERHAPS:
        return False
    if is_never_a_secret(value):
        return False
    if flag.endswith(("-pass", "-pw", "-pwd")):
        return likeness_of(value, is_password=True) >= Likeness.ODD
    return is_random_word(value)


def is_secret_parameter(name: str, value: str) -> bool:
    """Tell whether an argument is a secret, by the name that the program's parser gives it."""
    name = name.lstrip("-").replace("_", "-")
    if name.lower() in ("pw", "pass") or judge_name(name) is NameKind.PASSWORD:
        return not name.startswith(("no-", "ask-"))
    if judge_flag(f"--{name}"):
        return not os.path.isfile(value) and not (name == "token" and is_currency_symbol(value))
    return judge_name(f"--{name}") is NameKind.PERHAPS and is_random_word(value)


def declared_name(flag: str, source: str) -> str | None:
    """Return the long name that a script's source gives a short flag, if it gives just one."""
    if flag not in source:
        return None
    between = r"[\"']?\s{0,40}[,|/]\s{0,40}[\"']?"
    short = rf"{re.escape(flag)}(?<![\w-]{re.escape(flag)})(?![\w-])"
    takes_value = r"(?![^)\n]{0,200}(?:store_true|is_flag))"
    long_name = r"(?:--|dest=[\"'])([\w-]{1,60})(?![\w-])"
    names = set(re.findall(short + between + long_name + takes_value, source))
    names.update(re.findall(r"--([\w-]{1,60})" + between + short + takes_value, source))
    if len(names) != 1:  # Subcommands may use one letter for different things.
        return None
    return str(names.pop())
