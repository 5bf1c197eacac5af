"""Splitting names into words, and telling words from characters that were drawn by chance."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import groupby

_WITHOUT_SYMBOLS = str.maketrans("", "", "!#$%&*+=?@^~")  # as in a generated password


@lru_cache(maxsize=512)
def compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern when it is first needed. This is a faster cache than that of `re`."""
    return re.compile(pattern)


def word_set(text: str) -> frozenset[str]:
    """Return the words of a list that is written as one string."""
    return frozenset(text.split())


def outline_table(kept: bytes, replacements: bytes) -> bytes:
    """Return a table for `bytes.translate` that replaces these bytes, and makes all others spaces.

    Searching such an outline of a text is many times faster than a regular expression.
    """
    table = bytearray(b" " * 256)
    for byte, replacement in zip(kept, replacements, strict=True):
        table[byte] = replacement
    return bytes(table)


def words_of(name: str) -> list[str]:
    """Split snake, kebab and camel case alike, into lower case. Digits separate words too."""
    spaced = []
    previous = ""
    for char in name:
        if char.isupper() and previous.islower():
            spaced.append(" ")
        spaced.append(char if char.isalpha() else " ")
        previous = char
    return "".join(spaced).lower().split()


def is_everyday_word(value: str) -> bool:
    """Recognise `postgres` and `Development`, which turn up in innocent text."""
    is_one_word = value.isalpha() and (value[1:].islower() or value.isupper())
    return is_one_word and len(value) < 15 and _can_be_spoken(value)


def is_currency_symbol(value: str) -> bool:
    """Recognise `USDC`, `stETH` and `USDC.e`, which are tokens but no secrets."""
    symbol = value.removesuffix(".e").lstrip("abcdefghijklmnopqrstuvwxyz1")
    return len(value) <= 7 and len(symbol) >= 2 and symbol.isalpha() and symbol.isupper()


def is_harmless_token(value: str) -> bool:
    """Tell whether what is called just `token` is a currency or a piece of text."""
    is_address = len(value) == 42 and value.startswith("0x")
    is_special = value.startswith(("<", "[")) and value.endswith((">", "]")) and len(value) < 40
    is_short_word = len(value) < 8 and not any(map(str.isdigit, value))
    return is_address or is_special or is_short_word or is_currency_symbol(value)


def looks_random(value: str, shortest: int = 8) -> bool:
    """Tell whether a run of letters and digits in this is neither words nor a number."""
    characters = value[:200].translate(_WITHOUT_SYMBOLS)
    for is_alphanumeric, group in groupby(characters, str.isalnum):
        run = "".join(group)
        if is_alphanumeric and len(run) >= shortest and run.isascii() and _is_jumble(run):
            return True
    return False


def is_random_word(value: str) -> bool:
    """Tell whether a value is long and random enough to be a key, whatever its name."""
    is_one_word = len(value) >= 12 and " " not in value and "://" not in value
    return is_one_word and looks_random(value)


def _is_jumble(run: str) -> bool:
    """Tell whether a run of letters and digits looks drawn by chance.

    `OAuth2Client` falls into a few parts that can be spoken, `x7Kq2mZp` into many scraps.
    """
    words = words_of(_space_before_title_words(run))
    numbers = sum(1 for is_number, _ in groupby(run, str.isdigit) if is_number)
    parts = len(words) + numbers
    if parts < 4:
        return len(run) >= 12 and any(len(word) > 7 and not _can_be_spoken(word) for word in words)
    average_length = len(run) / parts
    if (numbers > 2 and average_length < 5) or (parts > 4 and average_length < 3.6):
        return True
    spoken = sum(len(word) for word in words if len(word) > 2 and _can_be_spoken(word))
    return spoken < 0.6 * len(run)


def _space_before_title_words(run: str) -> str:
    """Turn `HTTPServer` into `HTTP Server`."""
    spaced = []
    for char, following in zip(run, run[1:] + " ", strict=True):
        if char.isupper() and following.islower():
            spaced.append(" ")
        spaced.append(char)
    return "".join(spaced)


def _can_be_spoken(word: str) -> bool:
    """Tell whether at least one letter in six is a vowel, and no six consonants are in a row."""
    if not word.isascii():
        return True
    vowels = 0
    consonants_in_a_row = 0
    for char in word.lower():
        if char in "aeiouy":
            vowels += 1
            consonants_in_a_row = 0
        else:
            consonants_in_a_row += 1
        if consonants_in_a_row > 5:
            return False
    return 6 * vowels >= len(word)
