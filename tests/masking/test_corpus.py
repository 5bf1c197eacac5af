"""Masking errs neither way: secrets go, and code, prose and opaque data stay."""

import ast
import base64
import json
import random
import sysconfig
import warnings
from pathlib import Path

import pytest

from sfa_logging._masking.text import mask, mask_code
from sfa_logging._masking.values import clean
from tests.masking.corpus import Case, cases, failure_rate

ENCODINGS = [base64.b64encode, base64.urlsafe_b64encode]


def test_no_secret_of_the_corpus_gets_through():
    assert [case.line for case in cases("secrets") if not case.secrets or case.leaks()] == []


def test_chance_seldom_makes_a_secret_that_looks_like_words():
    drawn = [case for seed in range(1, 11) for case in cases("secrets", seed)]

    assert sum(case.leaks() for case in drawn) < len(drawn) / 200


def test_nothing_ordinary_is_altered():
    drawn = [case for seed in range(5) for case in cases("ordinary", seed)]

    assert [case.line for case in drawn if case.is_altered()] == []


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n") + "\r\n",
        lambda text: json.dumps({"path": "\U0001f600", "content": "\U0001f600\n\n" + text}),
        lambda text: json.dumps([{"output": text}], indent=2, ensure_ascii=False),
    ],
    ids=["bom", "crlf", "arguments", "result"],
)
def test_a_text_is_masked_alike_as_an_editor_saves_it_and_as_a_tool_passes_it(wrap):
    secrets = [case for case in cases("secrets") if isinstance(case.value, str)]
    ordinary = [wrap(case.value) for case in cases("ordinary") if isinstance(case.value, str)]

    assert [case.line for case in secrets if case.leaks(lambda text: mask(wrap(text)))] == []
    assert [text for text in ordinary if mask(text) != text] == []


def test_json_that_holds_a_secret_still_parses():
    texts = [case.value for case in cases("secrets") if isinstance(case.value, str)]

    for text in texts:
        masked = json.loads(mask(json.dumps({"content": text, "mode": "w"})))
        assert (masked["content"] != text, masked["mode"]) == (True, "w"), text


def test_the_rates_on_the_held_out_batch():
    """If this fails, improve the rules on other cases. Do not look at which of these fail."""
    leaked = failure_rate(Case.leaks, "fresh-secrets")
    altered = failure_rate(Case.is_altered, "fresh-ordinary")

    assert len(cases("fresh-secrets")) >= 120
    assert len(cases("fresh-ordinary")) >= 150
    assert leaked < 0.15
    assert altered < 0.02


def test_a_short_text_that_skips_the_rules_has_nothing_that_they_would_find():
    values = [case.value for case in cases("secrets") + cases("ordinary")]
    texts = [value for value in values if isinstance(value, str)]
    padding = "\n" * 500  # A text of this length never skips them.

    assert [text for text in texts if mask(text) == text != mask(padding + text)[500:]] == []


def test_masking_the_corpus_again_changes_nothing_more():
    once = [clean(case.value) for case in cases("secrets")]

    assert [value for value in once if clean(value) != value] == []


def parses(source):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            ast.parse(source)
        except (SyntaxError, ValueError):
            return False
    return True


def test_the_standard_library_still_parses():
    paths = Path(sysconfig.get_path("stdlib")).rglob("*.py")
    paths = sorted(path for path in paths if "site-packages" not in path.parts)[::3]
    broken = []
    for path in paths:
        source = path.read_text(encoding="utf-8", errors="replace")
        altered = {mask(source), mask_code(source)} - {source}
        if not all(map(parses, altered)) and parses(source):
            broken.append(path.name)

    assert len(paths) > 150
    assert broken == []


def test_code_that_holds_a_secret_still_parses():
    sources = [case.value for case in cases("secrets") if isinstance(case.value, str)]
    sources = [source for source in sources if '"' in source and parses(source)]

    assert len(sources) > 20
    assert [source for source in sources if not parses(mask(source))] == []


def test_opaque_data_is_not_altered():
    chance = random.Random(0)
    sizes = [chance.choice((24, 48, 150, 750, 3000)) for _ in range(10_000)] + [750_000] * 4
    blobs = [ENCODINGS[n % 2](chance.randbytes(size)).decode() for n, size in enumerate(sizes)]
    blobs += [
        "\n".join(blob[at : at + 76] for at in range(0, len(blob), 76)) for blob in blobs[-4:]
    ]

    assert [blob[:80] for blob in blobs if mask(blob) != blob] == []
