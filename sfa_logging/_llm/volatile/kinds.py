"""The kinds of value that can change by themselves, and how each looks in a text.

A pattern only finds candidates. It must find every value that may stand in the same place, so a
hash of digits alone is a candidate too. Whether two candidates may differ is up to `rules`.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from sfa_logging._llm.volatile import moments
from sfa_logging._llm.volatile.origins import Origin

# After an escape, as in JSON that is itself inside a text, a letter is no part of a word.
WORD_START = r"(?:(?<![^\W_])|(?<=\\[nrt]))"
WORD_END = r"(?![^\W_])"
NUMBER = r"\d+(?:\.\d+)?(?:e-\d+)?"
_FILE_MODE = r"[-dl](?:[-r][-w][-xsStT]){3}"
# What `ls -l` gives before a file's time: its mode, links, owner, group and size.
LISTED_FILE = rf"{_FILE_MODE}[.+@]? +\d+ +\S+ +\S+ +[\d.,]+[BKMG]? +"
# What a program makes up ids for in its own work. Other ids may name a user's things.
OWN_WORK = ("ses", "sess", "session", "thread", "run", "job", "task", "agent", "tool")


class Kind(Enum):
    """A kind of value. The comments give examples."""

    PATH = "path"  # the working or home folder, or what is directly in the temporary one
    UUID = "uuid"  # also ses_01JG7QK2M4N8P0R3S5T7V9W1XY
    TEMPORARY_NAME = "temporary_name"  # tmpab_d1234
    PORT = "port"  # localhost:40123
    ADDRESS = "address"  # at 0x7f3a2c001d90
    PROCESS_ID = "process_id"  # PID 4711
    DATE = "date"  # with its time, if it has one
    AGE = "age"  # 3 minutes ago
    DURATION = "duration"  # 0.05s
    TIME = "time"
    WEEKDAY = "weekday"
    TIMING_FIELD = "timing_field"  # "elapsed": 0.05
    LISTING = "listing"  # a row of `ls -l` up to its time, or the total above the rows
    AUTHOR = "author"  # Author: Ann <ann@example.com>, above the date in `git log`
    OUTPUT_SIZE = "output_size"  # token count: 120, above the output itself
    ID = "id"  # f54045
    FOLDER_NAME = "folder_name"  # that of the working folder, without its path
    CALL_ID = "call_id"  # what ties a tool's result to its call
    USERS_OWN = "users_own"  # what a --volatile pattern matches


# These name a thing, so each old value has one new one, which answers are rewritten to have.
IDENTITIES = frozenset({Kind.PATH, Kind.UUID, Kind.TEMPORARY_NAME, Kind.PORT, Kind.ID})


class Value(NamedTuple):
    """A candidate that was found in a text. `before` and `after` are the text around it."""

    kind: Kind
    text: str
    origin: Origin
    before: str = ""
    after: str = ""


class ToleratedChange(NamedTuple):
    """A difference that was let through, and the name of the rule that allowed it."""

    rule: str
    old: str
    new: str


def _after_any(*patterns: str) -> str:
    """Return a look-behind for any of the patterns, which may differ in length."""
    look_behinds = [f"(?<={pattern})" for pattern in patterns]
    return f"(?:{'|'.join(look_behinds)})"


_OWN_PREFIXES = [rf"\b{prefix}_" for prefix in OWN_WORK]
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_OWN_ID = rf"(?<=_){_after_any(*_OWN_PREFIXES)}[A-Za-z\d]{{20,40}}"
_AFTER_ID_LABEL = _after_any(
    r"[Ii][Dd][=> ]",
    r'[Ii][Dd](?:: |=")',
    r'[Ii][Dd]":"',
    r'[Ii][Dd]": "',
    r'[Ii][Dd]\\":\\"',
    r'[Ii][Dd]\\": \\"',
    r"\b(?:req|msg|job|run|ses)_",
    r"\b(?:call|task)_",
)
_SHORT_ID_AFTER_A_LABEL = rf"(?=[A-Za-z0-9]{{4}}){_AFTER_ID_LABEL}[A-Za-z0-9]{{4,15}}"
# As from nanoid and `secrets.token_urlsafe`, which also use dashes and underscores.
_LONG_ID_AFTER_A_LABEL = rf"(?=[\w-]{{21,22}}(?![\w-])){_AFTER_ID_LABEL}[\w-]+"
_LABEL_END = r"""\\*["']?(?:: ?|[=>])"""

# In the order in which they are tried. The patterns of paths depend on the runs; see `folders`.
PATTERNS = {
    Kind.UUID: rf"(?:{_UUID}|{_OWN_ID}){WORD_END}",
    Kind.TEMPORARY_NAME: rf"tmp(?:[a-z0-9_]{{8}}|\.[A-Za-z0-9]{{10}}){WORD_END}",
    Kind.PORT: r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]):\d{2,5}\b",
    Kind.ADDRESS: r"(?<=at )0x[0-9a-fA-F]{6,16}\b",
    Kind.PROCESS_ID: r"(?:P[PG]?ID|p[pg]?id|[Pp]rocess (?:ID|id))s?"
    rf"(?:{_LABEL_END}| )\d{{1,7}}(?![^\W_]|[-.]\d)|(?<=\()node:\d+(?=\))",
    Kind.DATE: moments.DATE,
    Kind.AGE: r"\d{1,3} (?:second|minute|hour|day|week|month)s? ago\b",
    Kind.DURATION: r"0:\d\d:\d\d\.\d{6}"
    rf"|(?:\d+m ?)?{NUMBER} ?(?:[mµun]?s|secs?|(?:milli)?seconds?)\b",
    Kind.TIME: moments.TIME,
    Kind.WEEKDAY: moments.WEEKDAY,
    Kind.TIMING_FIELD: r"(?:elapsed|took|latency|duration|(?:run|wall|exec|execution)_?time)"
    rf"\w{{0,12}}(?:{_LABEL_END}|(?<=_ms) ){NUMBER}(?! ?[a-zµ:\d.])",
    Kind.LISTING: rf"{LISTED_FILE}|total [\d.,]+[BKMG]?(?=(?:\r?\n|\\n){_FILE_MODE})",
    Kind.AUTHOR: r"Author: [^<\n]{0,100}<[^>\s]{0,100}>(?=(?:\r?\n|\\n)Date:   )",
    Kind.OUTPUT_SIZE: r"(?i:(?:tokens?|char(?:acter)?s?|bytes?)(?:[ _]count)?)"
    rf"""{_LABEL_END}\d+(?=(?:\W|\\n){{1,6}}[Oo]utput\\*["']?:)""",
    Kind.ID: rf"(?:{_LONG_ID_AFTER_A_LABEL}|[0-9a-f]{{6,128}}|[A-Za-z0-9]{{16,128}}"
    rf"|{_SHORT_ID_AFTER_A_LABEL}){WORD_END}",
}
