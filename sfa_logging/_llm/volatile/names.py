"""Telling the ids, names and paths that a program made up from those that a person chose.

Each public function is a rule. It is given the values that an earlier and a later run have at the
same place in a request, and tells whether a replay may pass over their difference.
"""

from __future__ import annotations

import os
import re
import stat
from string import digits

from sfa_logging._llm.volatile.change import ValueChange
from sfa_logging._llm.volatile.folders import name_of
from sfa_logging._llm.volatile.kinds import OWN_WORK

_FIRST_EPHEMERAL_PORT = 32768
_UUID_AS_HEX = re.compile(r"[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}")
_FROM_TEMPFILE = re.compile(r"tmp[a-z0-9][a-z0-9_]{7}")
_HEX = re.compile(r"[0-9a-f]+")
_FIGURE = re.compile(r"\d+(?:e\d+)?")
_WORD = re.compile(r"[A-Z]?[a-z]{3,}")
_BEFORE_COLOUR_OR_FRACTION = re.compile(r"(?:#|\d\.)$")
_BEFORE_OWN_ID = re.compile(
    rf"(?:\b(?:{'|'.join(OWN_WORK)}|chunk|request|trace|span|call|shell|container)[ _-]?id"
    r"|\bcommit|hash|\bHEAD is now at|^\[[^\]]+ |^index (?:[0-9a-f]+\.\.)?)\W{0,6}$",
    re.IGNORECASE,
)
# The start of a line such as `   3f2a9c1..81be07d  main -> main`, from git's push, fetch or merge.
_IN_A_REF_UPDATE = re.compile(r"(?: [ +] |Updating )(?P<first_hash>[0-9a-f]{7,}\.\.\.?)?")
_BEFORE_SESSIONS_ID = re.compile(r"(?i)\b(?:session|shell)[ _]?id\W{1,6}$")
_BEFORE_ANY_ID = re.compile(r"(?:\b|_)(?:ID|id|Id)\W{1,6}$")
# A bare `pid` may be that of a product, a patient or a passage.
_OF_A_PROCESS = re.compile(r"(?i)p[pg]id|node:|\b(?:process|server|background|daemon|worker)\b")
_AS_PROGRAMS_PRINT_A_PID = re.compile(r'node:|PGID:|pid\\*":')
# Such as `sales`, `Q3`, `jan2024` or `2nd`.
_SPELT_WORD = re.compile(r"(?:[A-Z]?[a-z]+|[A-Z]+)?\d*|\d+[a-z]{1,2}|(?:[A-Z]?[a-z]{3,}){2,4}")
_UNPRONOUNCEABLE = re.compile(r"(?i)[b-df-hj-np-tv-xz]{5}|([a-z])\1\1|q[a-tv-z]|\b[^\Waeiouy\d]{4}")


def is_made_up_uuid(change: ValueChange) -> bool:
    """Accept UUIDs and random ids, unless the user gave the old one, as for an order."""
    if change.was_given:
        return False
    return "-" in change.old or _are_random(change.old, change.new)


def is_made_up_uuid_without_dashes(change: ValueChange) -> bool:
    are_uuids = _UUID_AS_HEX.fullmatch(change.old) and _UUID_AS_HEX.fullmatch(change.new)
    return bool(are_uuids) and not change.was_given


def is_made_up_id(change: ValueChange) -> bool:
    """Accept two hashes or random ids: they have one length, and next to nothing else in common."""
    old, new = change.old, change.new
    if change.was_given or _BEFORE_COLOUR_OR_FRACTION.search(change.before):
        return False
    if (old + new).isdecimal() and _BEFORE_SESSIONS_ID.search(change.line_before):
        return True  # The number of a running command's session may have any length.
    if len(old) != len(new):
        return False
    # By chance a short hash has only digits. Then its label tells it from a figure.
    is_labelled = _BEFORE_OWN_ID.search(change.line_before) or _is_in_a_ref_update(change)
    if is_labelled and _HEX.fullmatch(old + new):
        return True
    if _count_unequal(old, new) < max(3, len(old) // 4):
        return False
    if _BEFORE_ANY_ID.search(change.line_before) and not _are_spelt(old, new):
        return True
    return _are_random(old, new)


def _is_in_a_ref_update(change: ValueChange) -> bool:
    """Tell whether a value is either of the two hashes by which git reports a moved branch."""
    line_start = _IN_A_REF_UPDATE.fullmatch(change.line_before)
    if line_start is None:
        return False
    return bool(line_start["first_hash"]) or change.after.startswith("..")


def _are_random(old: str, new: str) -> bool:
    """Tell whether either looks random, since a random text may happen to look like a word."""
    return _is_random(old) or _is_random(new)


def _is_random(text: str) -> bool:
    """Tell whether a text looks like a hash or a random id, and not like words or a number."""
    if _FIGURE.fullmatch(text):
        return False
    if _HEX.fullmatch(text):
        return not text.isalpha()
    if len(re.findall(r"\d+", text)) >= 3:
        return True
    if text.isalpha() and text.isupper():
        return False
    letters_in_words = sum(len(word) for word in _WORD.findall(text))
    return 2 * letters_in_words < len(text) and not _SPELT_WORD.fullmatch(text)


def _count_unequal(old: str, new: str) -> int:
    return len([1 for one, other in zip(old, new, strict=True) if one != other])


def is_port_that_the_system_chose(change: ValueChange) -> bool:
    ports = [int(address.rpartition(":")[2]) for address in (change.old, change.new)]
    return min(ports) >= _FIRST_EPHEMERAL_PORT


def is_address_of_an_object(change: ValueChange) -> bool:
    """Accept Python's ``<Page object at 0x7f3a2c001d90>``, but not ``read at 0x08000000``."""
    is_in_64_bit_heap = len(change.old) > len("0xffffffff") and not change.was_given
    return is_in_64_bit_heap or "<" in change.line_before


def is_process_id(change: ValueChange) -> bool:
    has_same_label = change.old.rstrip(digits) == change.new.rstrip(digits)
    return has_same_label and bool(_OF_A_PROCESS.search(change.before[-30:] + change.old))


def is_printed_process_id(change: ValueChange) -> bool:
    """Accept a pid as programs print it, ``(node:4711)``, but not ``kill process pid 4711``."""
    return is_process_id(change) and bool(_AS_PROGRAMS_PRINT_A_PID.match(change.old))


def is_moved_folder(change: ValueChange) -> bool:
    return change.folders.has_moved(change.old, change.new)


def is_renamed_folder(change: ValueChange) -> bool:
    return (change.old, change.new) == change.folders.names


def is_made_up_temporary_name(change: ValueChange) -> bool:
    """Accept names from `tempfile`, unless both read like a variable's, as ``tmp_results`` does."""
    return not re.fullmatch(r"(tmp_[a-z_]+\d?){2}", change.old + change.new)


def is_made_up_temporary_path(change: ValueChange) -> bool:
    """Tell the names that `mkdtemp` and its like give from two that a person chose."""
    if not _are_temporary(change):
        return False
    old_name, new_name = name_of(change.old), name_of(change.new)
    if old_name == new_name:
        return True  # Only the temporary folder itself is another.
    if re.fullmatch(r"(tmp\.[A-Za-z0-9]{6,}/){2}", f"{old_name}/{new_name}/"):
        return True  # as from the command `mktemp`
    old, old_extension = os.path.splitext(old_name)
    new, new_extension = os.path.splitext(new_name)
    if old_extension != new_extension:
        return False
    # A random number or a moment has as many digits. A date or an invoice's number has fewer.
    if _differ_only_in_digits(old, new) and min(_count_digits(old), _count_digits(new)) >= 9:
        return True
    if len(old) != len(new) or _count_unequal(old, new) < 3:
        return False
    if _FROM_TEMPFILE.fullmatch(old) or _FROM_TEMPFILE.fullmatch(new):
        return True
    return not _are_spelt(old, new) or _is_private(change.new)


def is_numbered_temporary_folder(change: ValueChange) -> bool:
    """Accept temporary paths that differ only in a number, as a user's id in ``/tmp/app-1000``."""
    old, new = name_of(change.old), name_of(change.new)
    has_year = re.search(r"(?<!\d)20\d\d", old) and re.search(r"(?<!\d)20\d\d", new)
    if not _are_temporary(change) or has_year or change.was_given:
        return False
    is_file_with_short_number = "." in old and not re.search(r"\d{5}", old)
    return _differ_only_in_digits(old, new) and not is_file_with_short_number


def _are_temporary(change: ValueChange) -> bool:
    return not change.folders.is_own(change.old) and not change.folders.is_own(change.new)


def _differ_only_in_digits(old: str, new: str) -> bool:
    return re.sub(r"\d+", "0", old) == re.sub(r"\d+", "0", new)


def _count_digits(text: str) -> int:
    return len(re.findall(r"\d", text))


def _are_spelt(old: str, new: str) -> bool:
    """Tell whether all the words that two names do not share read like a person's."""
    old_words = set(re.split(r"[\W_]", old))
    new_words = set(re.split(r"[\W_]", new))
    for word in old_words ^ new_words:
        if not _SPELT_WORD.fullmatch(word) or _UNPRONOUNCEABLE.search(word):
            return False
    return True


def _is_private(path: str) -> bool:
    """Tell whether a path is a folder for its owner alone, as `mkdtemp` makes it."""
    try:
        mode = os.lstat(path).st_mode
    except (OSError, ValueError):
        return False
    return stat.S_ISDIR(mode) and stat.S_IMODE(mode) == stat.S_IRWXU
