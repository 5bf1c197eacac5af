"""The syntaxes that join a secret's name to its value, such as `=`, `": "` and `is`.

To teach the mask a new syntax, add a `Link` to `LINKS` and a case to the tests' corpus.
"""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from sfa_logging._masking.likeness import Likeness


class Link(NamedTuple):
    """What stands between a name and its value, and the least that the value must look like."""

    pattern: str  # with no capturing group
    after_password: Likeness  # if the name is a password's
    after_other_name: Likeness


QUOTE = r"\\{0,3}[\"']"  # perhaps escaped, as in JSON inside JSON
_CLOSE = rf"(?:{QUOTE}|`|\*\*)?\]?"  # what ends a quoted or emphasised name
_EQUALS = r"[ \t]{0,40}(?::=|=>|\?=|\|\|=|<-|:-|=|:(?:\*\*)?)[ \t]{0,40}"
_TYPE = r"(?:\??: ?[\w\[\]|&.<>? ]{1,40}?| string|\[\w{0,8}\])"
_ASSIGNS = rf"{_CLOSE}(?:{_TYPE} ?= ?|{_EQUALS})"
_BREAK = r"(?:\s|\\[nr]){1,60}(?:\d{1,6}[→\t:|] {0,60})?"  # perhaps with a line number
_STRING = rf"(?=[bruN@]?{QUOTE})"
_JOINER = r"(?:(?:is|was|to|provided):?|(?:for|of) [^\n:,.]{1,40}(?::| is)|\||--body|--value)"
_VALUE_KEY = r"(?:[Pp]arameter)?(?:[Vv]alue|default|content)"
_CALL = r"(?:new )?[\w.:\[\]]{0,40}\(\s{0,60}"

# - name: DB_PASSWORD⏎ value: x      <add key="Password" value="x"/>
NAME_AND_VALUE = Link(
    rf"{_CLOSE}(?:,| \{{)?(?:{_BREAK})?{_CLOSE}{_VALUE_KEY}{_CLOSE}"
    rf"(?:: {{0,8}}|{_EQUALS}{_STRING})",
    Likeness.WORD,
    Likeness.ODD,
)
# db_password:⏎ sensitive: true⏎ value: x
NESTED_VALUE = Link(
    r":\r?\n(?: {1,60}(?:sensitive|secret|type|description): [^\n]{1,200}\n){0,4}"
    r" {1,60}value: {1,8}",
    Likeness.WORD,
    Likeness.ODD,
)
# <password>x</password>      <key>Password</key><string>x</string>
XML_ELEMENT = Link(
    r"(?:\"| \w{1,20}=\"[^\"<>]{0,200}\")?>(?:<!\[CDATA\[|(?=[^<>\s]{1,256}</))"
    r"|</\w{1,8}>\s{0,60}<(?:value|string)>",
    Likeness.WORD,
    Likeness.ODD,
)
# api_key: str = "x"      apiKey := "x"      env["API_KEY"] = "x"      'password' => 'x'
STRING_ASSIGNMENT = Link(_ASSIGNS + _STRING, Likeness.WORD, Likeness.WORD)
# password == "x"      getenv("PASSWORD") or "x"
COMPARISON_OR_DEFAULT = Link(
    rf"{_CLOSE}\)? ?(?:[=!]==?|or|\|\||\?\?) ?{_STRING}", Likeness.ODD, Likeness.RANDOM
)
# auth=("me", "x")      SetBasicAuth("me", "x")
USER_AND_PASSWORD = Link(
    rf"(?:{_EQUALS})?\([\w\"'.@-]{{1,64}}, ?{_STRING}", Likeness.ODD, Likeness.ODD
)
# api_key = SecretStr("x")      token =⏎ "x"
WRAPPED_STRING = Link(
    rf"{_ASSIGNS}(?:{_CALL}|\s{{1,60}})(?:{_STRING}|(?=`))", Likeness.RANDOM, Likeness.RANDOM
)
# define("DB_PASSWORD", "x")      ["--token", "x"]
NEXT_ARGUMENT = Link(rf"{QUOTE}, ?{_STRING}", Likeness.ODD, Likeness.ODD)
# setPassword("x")
SETTER = Link(rf"\({_STRING}", Likeness.ODD, Likeness.RANDOM)
# password=x      token: x      userPassword:: x
BARE_ASSIGNMENT = Link(
    rf"{_CLOSE}{_EQUALS}(?:!!str |!!binary |(?<=\w:): )?", Likeness.ODD, Likeness.ODD
)
# --token x      ENV API_KEY x      PASSWORD 'x'      the password is x
# password for root: x      | api_key | x |      secret set DEPLOY_KEY --body x
SPACE = Link(rf"{_CLOSE}(?:'s)?[ \t]{{1,40}}(?:{_JOINER}\s{{1,8}})?", Likeness.ODD, Likeness.RANDOM)

# The first that fits is taken.
LINKS = (
    NAME_AND_VALUE,
    NESTED_VALUE,
    XML_ELEMENT,
    STRING_ASSIGNMENT,
    COMPARISON_OR_DEFAULT,
    USER_AND_PASSWORD,
    WRAPPED_STRING,
    NEXT_ARGUMENT,
    SETTER,
    BARE_ASSIGNMENT,
    SPACE,
)


def link_at(text: str, position: int) -> tuple[Link, str] | None:
    """Return the link that starts at a position, and its text."""
    found = _any_link().match(text, position)
    if not found or not found.lastindex:
        return None
    return LINKS[found.lastindex - 1], found[0]


@cache
def _any_link() -> re.Pattern[str]:
    return re.compile("|".join(f"({link.pattern})" for link in LINKS))
