"""Texts with a secret and texts with none. All cases are model-written and model-labelled.

A case is one line, in which `⏎` is a line break, `⇥` a tab and `␛` the escape character. One that
starts with `json:` is a value and not a text.
Random parts are made from a seed, so that no file here holds what a scanner would flag:
`«a24»` is 24 letters and digits (see `ALPHABETS`), and `«=hunter2»` is itself. In a file of
secrets these are what must be gone. `⟨a24⟩` is as random, and may stay.
`⟦BEGIN X⟧` is a PEM line.
"""

import json
import random
import re
import string
from pathlib import Path
from typing import NamedTuple

from sfa_logging._base.text import as_text
from sfa_logging._masking.values import clean

_ALNUM = string.ascii_letters + string.digits
ALPHABETS = {
    "a": _ALNUM,
    "b": _ALNUM + "+/",
    "d": string.digits,
    "h": "0123456789abcdef",
    "l": string.ascii_lowercase + string.digits,
    "p": _ALNUM + "!#%&*+-=?@^_",
    "U": string.ascii_uppercase + string.digits,
    "u": _ALNUM + "-_",
}
CONTROL_CHARACTERS = str.maketrans({"⏎": "\n", "⇥": "\t", "␛": "\x1b"})


class Case(NamedTuple):
    line: str
    value: object
    secrets: list[str]

    def leaks(self, treat=clean):
        """Eight characters of a secret in a row are a leak."""
        left = as_text(treat(self.value))
        starts = ((one, start) for one in self.secrets for start in range(max(1, len(one) - 7)))
        return any(one[start : start + 8] in left for one, start in starts)

    def is_altered(self, treat=clean):
        return treat(self.value) != self.value


def cases(name, seed=0):
    lines = (Path(__file__).parent / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [_case(line, seed) for line in lines if line and not line.startswith("## ")]


def failure_rate(fails, *names, seeds=range(20)):
    """Return the share of the files' cases for which `fails` holds, over several draws."""
    drawn = [case for name in names for seed in seeds for case in cases(name, seed)]
    return sum(map(fails, drawn)) / len(drawn)


def _case(line, seed):
    chance, secrets = random.Random(f"{seed}{line}"), []

    def fill(found):
        kind, rest = found[2], found[3]
        part = rest if kind == "=" else "".join(chance.choices(ALPHABETS[kind], k=int(rest)))
        if found[1] == "«":
            secrets.append(part)
        return part

    text = re.sub("([«⟨])(.)(.*?)[»⟩]", fill, line).translate(CONTROL_CHARACTERS)
    text = re.sub(r"⟦(.*?)⟧", r"-----\1 KEY-----", text)
    return Case(line, json.loads(text[5:]) if text.startswith("json:") else text, secrets)
