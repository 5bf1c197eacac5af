import gzip
import json
import time
import zlib

import pytest
import zstandard

from sfa_logging import History
from sfa_logging._capture.exchange import EXHAUSTED
from sfa_logging._capture.llm_calls import CapturedCall, LlmExchange
from sfa_logging._llm.request import HttpRequest, recognise
from sfa_logging._process import Lineage
from sfa_logging._recording.events import RunDescription
from sfa_logging._recording.recording import Recording

REPLY = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
PACKERS = {
    "identity": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data)[2:-4],
    "zstd": zstandard.compress,
    "zstd, gzip": lambda data: gzip.compress(zstandard.compress(data)),
}


@pytest.mark.parametrize("encoding", PACKERS)
def test_another_programs_call_is_recorded_from_bytes_alone(sandbox, encoding):
    description = RunDescription(
        run_id="other-1",
        agent="other",
        version="1",
        lineage=Lineage.from_environment(),
        start_time=time.time(),
        process={},
        input="",
    )
    recording = Recording(description, str(sandbox.log))
    url = "http://me:pw@localhost/v1/chat/completions?api-version=1&user=me"
    request = HttpRequest("POST", url, {}, b'{"model": "local", "messages": []}')

    exchange = LlmExchange(
        CapturedCall(recognise(request), recording, recording.recorder, None, None)
    )
    exchange.take_head(200, {"content-encoding": encoding})
    for byte in PACKERS[encoding](json.dumps(REPLY).encode()):
        exchange.take_chunk(bytes([byte]))
    exchange.end(EXHAUSTED)
    recording.recorder.close()

    (call,) = History(sandbox.log).load("other-1").calls
    assert (call.name, call.status, call.output) == ("local", "ok", REPLY)
    assert call.attributes["url"] == "http://localhost/v1/chat/completions?api-version=1"
