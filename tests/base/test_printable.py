import pytest

from sfa_logging._base.printable import printable
from tests.support.records import append, record

ORDINARY = [
    "\U0001f469\u200d\U0001f4bb at work",
    "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
    "\u05e9\u05dc\u05d5\u05dd!\u200f",
    "12\xa0kg, 1\u202f000, co\xadoperate, \u6771\u3000\u4eac",
    "\U0001f3f4\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",
    "\U0001fae9 is newer than some Pythons",
]


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_shown_as_written(text):
    assert printable(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "a\x1b[2Jb\x9b\r\n\t\x00\u2028",
        "invoice\u202efdp.exe",
        "\u2066if\u2069",
        "ad\u200bmin ad\u200d\u200cmin 1\u200f2",
        "hello\U000e0069\U000e0067\ufeff\ud800",
    ],
)
def test_what_could_act_reorder_or_hide_is_spelt_out(text):
    assert printable(text) == ascii(text)[1:-1]


def test_the_terminal_shows_ordinary_text_as_written(sandbox):
    append(sandbox.log, *(record(outputSummary=text) for text in ORDINARY[:3]))
    listed = sandbox.cli("list", env={"PYTHONUTF8": 1}).stdout
    assert [text for text in ORDINARY[:3] if text not in listed] == []
