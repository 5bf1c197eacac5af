"""Reading an answer's bytes as capture does, without a client."""

from sfa_logging._llm.answer import AnswerReader
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.streams import with_events
from sfa_logging._masking.values import clean
from tests.support.llm_server import encode_event


def read_answer(api, chunks, status=200, *, is_stream=True):
    reader = AnswerReader(WIRES[api], status, is_stream=is_stream)
    for chunk in chunks:
        reader.feed(0, chunk)
    return reader.answer()


def answer_to(api, events):
    return read_answer(api, [b"".join(encode_event(None, event) for event in events)])


def events_of(answer):
    """Return the events as they come back from a journal."""
    return with_events({"type": "span.end", "stream": clean(answer.stream)})["events"]
