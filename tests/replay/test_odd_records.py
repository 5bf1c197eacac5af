"""Replaying a record with values that were edited or damaged."""

import pytest

from tests.support.llm_calls import recording, replaying
from tests.support.mocked_calls import HELLO, post

CHAT = "https://api.openai.com/v1/chat/completions"
REQUEST = {"model": "local", "messages": HELLO}
HEADERS = '{"content-type":"application/json"}'


def replay_edited(sandbox, old, new, url=CHAT):
    """Record one exchange, edit its journal, and return the response that a replay gives."""
    with recording(sandbox) as recorded:
        post(url, REQUEST, {"text": "Hi"}, headers={"content-type": "application/json"})
    (journal,) = sandbox.journals()
    text = journal.read_text(encoding="utf-8")
    assert old in text
    journal.write_text(text.replace(old, new), encoding="utf-8")
    with replaying(sandbox, recorded):
        return post(url, REQUEST, {"text": "live"})


def test_half_of_a_surrogate_pair_is_given_as_it_stands(sandbox):
    assert replay_edited(sandbox, '"Hi"', r'"Hi \ud83d"').json() == {"text": "Hi \ud83d"}


@pytest.mark.parametrize("odd", ["null", '"text"', "[[1]]", '{"retry-after":1}'])
def test_headers_that_are_no_texts_are_left_out(sandbox, odd):
    assert replay_edited(sandbox, HEADERS, odd).json() == {"text": "Hi"}


def test_an_exchange_that_has_lost_its_api_counts_as_not_recorded(sandbox):
    url = "https://api.openai.com/v1/conversations"
    response = replay_edited(sandbox, ',"api":"http"', "", url)
    assert (response.status_code, "KeyError" in response.text) == (400, False)
