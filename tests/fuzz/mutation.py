"""Changing an input. Most are JSON lines, where a changed byte only makes a line unreadable."""

import json
import math
import random
from collections import defaultdict

import atheris

ODD_VALUES = [
    *[None, True, 0, -1, 1, 2, 0.5, 1e11, 1e308, 10**30, 10**400, math.nan, math.inf],
    *["", "0", "x", "\0", "\ud800", "\x1b[2J", "a\nb", "%s{0}", "[", "(a+)+$", "x" * 5000],
    *["..", "../outside", "/outside", "link/inner", ".git/config", "a/", "http://[", "120000"],
    *[[], [[]], [None], [1], ["x"], [{}], {}, {"a": {}}, {"a": None}, {"a": 1}],
    *[{"$sfa": 1}, {"$sfa": [1]}, {"$sfa": [[1, 10**9]]}],
]
ODD_KEYS = [value for value in ODD_VALUES if isinstance(value, str)]


def mutate(data, most_bytes, seed):
    """Return the input with a few of its values, its lines or its bytes changed."""
    choose = random.Random(seed)
    lines = data.split(b"\n")
    documents = parsed_lines(lines)
    if not documents or choose.random() < 0.1:
        return atheris.Mutate(data, most_bytes)
    for _ in range(choose.choice((1, 2, 4, 8))):
        number = choose.choice(list(documents))
        donor = choose.choice(list(documents.values()))
        change_a_value(documents[number], donor, choose)
        lines[number] = json.dumps(documents[number], separators=(",", ":")).encode()
    if choose.random() < 0.2:
        lines.insert(choose.randrange(len(lines)), choose.choice(lines))
    if choose.random() < 0.1:
        del lines[choose.randrange(len(lines))]
    return b"\n".join(lines)[:most_bytes]


def parsed_lines(lines):
    """Return the lines that are JSON objects, by their numbers."""
    documents = {}
    for number, line in enumerate(lines):
        try:
            document = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(document, dict):
            documents[number] = document
    return documents


def places_in(document):
    """Return the container and key of each value in a document, at any depth."""
    places = []
    waiting = [document]
    while waiting:
        owner = waiting.pop()
        keys = list(owner) if isinstance(owner, dict) else range(len(owner))
        for key in keys:
            places.append((owner, key))
            if isinstance(owner[key], (dict, list)):
                waiting.append(owner[key])
    return places


def choose_place(document, choose):
    """Give each name the same chance, so that a long list does not draw all changes."""
    by_name = defaultdict(list)
    for owner, key in places_in(document):
        name = key if isinstance(owner, dict) else None
        by_name[name].append((owner, key))
    return choose.choice(choose.choice(list(by_name.values())))


def change_a_value(document, donor, choose):
    """Delete or rename one of a document's values, or replace it by an odd one or the donor's."""
    if not document or not donor:
        return
    owner, key = choose_place(document, choose)
    other_owner, other_key = choose_place(donor, choose)
    chance = choose.random()
    if chance < 0.1:
        del owner[key]
    elif chance < 0.2 and isinstance(owner, dict):
        new_key = choose.choice([*ODD_KEYS, str(other_key)])
        owner[new_key] = owner.pop(key)
    elif chance < 0.4:
        owner[key] = copy_of(other_owner[other_key])
    else:
        owner[key] = copy_of(choose.choice(ODD_VALUES))


def copy_of(value):
    return json.loads(json.dumps(value))
