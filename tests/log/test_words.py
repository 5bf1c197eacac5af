import sys
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._log import words

pieces = st.lists(st.sampled_from([b"a", b"b", b"\0", b"\xff"]), max_size=40).map(b"".join)


@given(pieces, pieces, pieces)
def test_a_block_is_ruled_out_exactly_when_it_lacks_a_word(before, needle, after):
    block = words.BlockWords()
    with mock.patch.object(words, "SMALLEST_BLOCK", 1):
        block.take(before + needle + after)
        assert not block.lacks_one_of(words.words_of(needle))
        block.take(before + b".")
        word = needle[:4]
        is_lacking = len(word) == 4 and word not in before and sys.platform == "linux"
        assert block.lacks_one_of(words.words_of(word)) == is_lacking
