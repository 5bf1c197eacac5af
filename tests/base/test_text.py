from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._base.text import brief, shorten


@given(st.text("ab\n", min_size=200, max_size=400), st.integers(60, 199))
def test_a_shortened_text_fits_and_says_how_much_it_lacks(text, longest):
    short = shorten(text, longest)
    start, _, rest = short.partition("\n[... ")
    count, _, end = rest.partition(" characters left out ...]\n")

    assert len(short) <= longest
    assert text.startswith(start)
    assert text.endswith(end)
    assert len(start) + int(count) + len(end) == len(text)
    assert shorten(text, len(text)) == text


def test_a_brief_value_is_one_line():
    assert brief("one\n  two three", 10) == "one two..."
    assert brief({"a": [1]}, 10) == '{"a":[1]}'
    assert brief(None, 10) == ""
