import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._base import runtime
from sfa_logging._masking import text as masking
from sfa_logging._masking.streams import StreamMask
from tests.masking.corpus import cases

KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----"
KNOWN = ["pässwörd-in-a-stream", "first line\nsecond line"]
PIECES = [*KNOWN, KEY, "ghp_" + "a1" * 18, "password=hunter22", "plain", "first line", "é€"]


@pytest.fixture(autouse=True, scope="module")
def known():
    restore = runtime.reset()
    for secret in KNOWN:
        masking.add_secret(secret)
    yield
    restore()


def streamed(data, size):
    stream = StreamMask()
    parts = [stream.feed(data[start : start + size]) for start in range(0, len(data), size)]
    return b"".join(parts) + stream.finish()


@given(
    st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from([" ", "\n", "\r\n"]))),
    st.integers(1, 60),
)
def test_the_result_does_not_depend_on_how_the_text_is_split(pieces, size):
    text = "".join(piece + gap for piece, gap in pieces)
    assert streamed(text.encode(), size).decode() == masking.mask(text)


@pytest.mark.parametrize("size", [1, 37])
def test_the_corpus_is_masked_in_pieces_as_it_is_whole(size):
    texts = [case.value for case in cases("secrets") + cases("ordinary")]
    texts = [f"{text}\n" for text in texts if isinstance(text, str)]

    assert [
        text for text in texts if streamed(text.encode(), size).decode() != masking.mask(text)
    ] == []


@given(st.binary(), st.integers(1, 9))
def test_other_bytes_pass_unchanged(data, size):
    assert streamed(data, size) == data


def test_an_endless_line_is_passed_on_and_still_masked():
    data = f"{KNOWN[0]} and some words between them ".encode() * 20_000
    assert len(StreamMask().feed(data)) > len(data) / 2
    assert streamed(data, 50_001) == b"*** and some words between them " * 20_000
