import gzip
import json
import sys
import tracemalloc
import zlib

import brotli
import httpx
import pytest
import zstandard

from sfa_logging._llm.answer import AnswerReader
from sfa_logging._llm.compression import BodyDecoder
from sfa_logging._llm.formats import WIRES
from tests.support.llm_calls import recording, replaying
from tests.support.mocked_calls import HELLO

COMPRESS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": zstandard.compress,
    "br": lambda data: brotli.compress(data, quality=1),
}
REQUEST = {"model": "gpt-4o", "messages": HELLO}
REPLY = {"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 5}}
every_encoding = pytest.mark.parametrize("encoding", COMPRESS)


@every_encoding
def test_a_compressed_request_and_answer_are_read_and_replayed(sandbox, encoding):
    def packed(value):
        return COMPRESS[encoding](json.dumps(value).encode())

    def program(reply):
        def answer(request):
            assert request.content == packed(REQUEST)
            return httpx.Response(200, headers=headers, stream=httpx.ByteStream(packed(reply)))

        headers = {"content-encoding": encoding}
        with httpx.Client(transport=httpx.MockTransport(answer)) as mocked:
            url = "http://127.0.0.1/v1/chat/completions"
            return mocked.post(url, content=packed(REQUEST), headers=headers).json()

    with recording(sandbox) as recorded:
        assert program(REPLY) == REPLY
    (call,) = recorded.calls
    assert (call.status, call.input, call.output) == ("ok", REQUEST, REPLY)
    with replaying(sandbox, recorded):
        assert program({}) == REPLY


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_body_may_have_several_frames_however_it_is_divided(encoding, size):
    data = COMPRESS[encoding](b"one ") + COMPRESS[encoding](b"two")
    decoder = BodyDecoder(encoding, limit=100)
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert b"".join(map(decoder.decode, chunks)) == b"one two"


def test_encodings_are_undone_from_the_last():
    data = COMPRESS["br"](COMPRESS["gzip"](b"text"))
    assert BodyDecoder("gzip, BR", limit=100).decode(data) == b"text"


@every_encoding
def test_a_body_that_expands_without_end_is_stopped_near_the_limit(encoding):
    megabyte = bytes(2**20)
    if encoding == "br":
        compressor = brotli.Compressor(quality=1)
        data = b"".join(compressor.process(megabyte) for _ in range(200)) + compressor.finish()
    else:
        data = COMPRESS[encoding](megabyte) * 200
    tracemalloc.start()
    decoded = BodyDecoder(encoding, limit=len(megabyte)).decode(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(megabyte) < len(decoded) < peak < 100 * len(megabyte)


@pytest.mark.warns(r"br needs sfa-logging\[proxy\]")
def test_without_its_library_an_answer_is_a_note_and_no_failure(monkeypatch):
    monkeypatch.setitem(sys.modules, "brotli", None)
    monkeypatch.setitem(sys.modules, "brotlicffi", None)
    reader = AnswerReader(WIRES["chat"], 200, "br", is_stream=False)
    reader.feed(0, COMPRESS["br"](b"{}"))
    answer = reader.answer()
    assert (answer.is_complete, answer.error) == (True, None)
    assert answer.body == "[not stored: the content encoding br needs sfa-logging[proxy]]"
