"""The targets for what is read from the network, and for giving it again in a replay."""

import gzip
import json
import os
import zlib
from contextlib import contextmanager, suppress
from functools import cache

import brotli
import zstandard

import sfa_logging
from sfa_logging._capture.adapting import as_sent
from sfa_logging._capture.exchange import EXHAUSTED
from sfa_logging._capture.interception import intercept
from sfa_logging._journal.finder import RunFinder
from sfa_logging._llm.accounting import account_for
from sfa_logging._llm.answer import AnswerReader
from sfa_logging._llm.compression import BodyDecoder
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.messages import answered_messages, request_messages
from sfa_logging._llm.request import HttpRequest, recognise
from sfa_logging._llm.streams import with_events
from sfa_logging._program import Program
from sfa_logging._replay import replay
from sfa_logging._replay.config import ReplayConfig
from sfa_logging._replay.recorded_input import RecordedInput
from sfa_logging._replay.source import ReplaySource
from sfa_logging.testing import capture_runs
from tests.fuzz.stored import RUN_COMMANDS, SAMPLES, samples, write_journal
from tests.fuzz.watch import CLEAR_ERRORS, Target, pick, run_command
from tests.llm.test_gemini import EVENTS as INTERACTION_EVENTS
from tests.support import more_formats
from tests.support.llm_server import FORMATS, Reply, encode_event

# Nothing is sent: a target hands its request to `intercept`, as a client's adapter would.
SERVER = "http://127.0.0.1:9"
MESSAGES = [
    {"role": "user", "content": [{"type": "text", "text": "Rain?"}]},
    {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "sky"}}]},
    {"role": "tool", "tool_call_id": "c1", "content": "Exit code 1"},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "No"}]},
]
CHAT = {"model": "gpt-4o", "messages": MESSAGES, "stream_options": {"include_usage": True}}
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "Rain?"}]}]}
REQUESTS = {
    "/v1/chat/completions": CHAT,
    "/v1/responses": {"model": "gpt-4o", "instructions": "Help.", "input": MESSAGES},
    "/v1/messages": {"model": "claude-haiku-4-5", "system": "Help.", "messages": MESSAGES},
    "/v1/embeddings": {"model": "text-embedding-3-small", "input": ["Rain?"]},
    "/v1beta/models/gemini-2.5-flash:streamGenerateContent": CONTENTS,
    "/v1beta/models/gemini-2.5-flash:generateContent": CONTENTS,
    "/v1beta/models/gemini-embedding-001:batchEmbedContents": {"requests": [CONTENTS]},
    "/v1/publishers/anthropic/models/claude-haiku-4-5:streamRawPredict": {"messages": MESSAGES},
    "/model/amazon.nova-pro-v1:0/converse-stream": {"messages": MESSAGES},
    "/model/amazon.nova-pro-v1:0/converse": {"messages": MESSAGES},
    "/model/anthropic.claude-haiku-4-5/invoke": {"anthropic_version": "1", "messages": MESSAGES},
    "/api/chat": {"model": "llama3", "messages": MESSAGES},
    "/api/generate": {"model": "llama3", "prompt": "Rain?"},
    "/api/embed": {"model": "llama3", "input": "Rain?"},
}
REPLY = Reply("Zoë looks", [("search", {"q": "a b"})], cached_tokens=10)
FRAMINGS = sorted({wire.framing for wire in WIRES.values()}, key=lambda kind: kind.__name__)
COMPRESSORS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": zstandard.compress,
    "gzip, br": lambda data: brotli.compress(gzip.compress(data)),
}
DECODED_LIMIT = 1_000_000
MOST_PAST_THE_LIMIT = 60_000_000  # One step of decompression may give this much.
CONTENT_TYPES = (
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data; boundary=cut",
    "text/event-stream",
    "audio/mpeg",
)


def server_format(path):
    return more_formats.format_at(path) or FORMATS[path.rpartition("/")[2]]


def replies():
    """Yield each path, with a request, the server's reply, and its events, if any."""
    for path, body in REQUESTS.items():
        server = server_format(path)
        request = body
        if hasattr(server, "read"):
            request = server.read(path, body)
        reply = server.body(REPLY, request, 1)
        events = []
        if hasattr(server, "events"):
            events = list(server.events(reply, request))
        yield path, body, reply, events


def as_lines(path, *documents):
    lines = "\n".join([path, *map(json.dumps, documents)])
    return lines.replace('"[DONE]"', "[DONE]").encode()


def wire_seeds():
    """An input's lines are a path, a request, and then a reply or the events of a stream."""
    interaction = {"model": "gemini-2.5-flash", "input": "Rain?", "stream": True}
    steps = [{"event_type": name, **fields} for name, fields in INTERACTION_EVENTS]
    seeds = [as_lines("/v1beta/interactions", interaction, *steps)]
    for path, body, reply, events in replies():
        seeds.append(as_lines(path, body, reply))
        if path.endswith("/converse-stream"):
            seeds.append(as_lines(path, body, *({name: data} for name, data in events)))
        elif events:
            seeds.append(as_lines(path, {**body, "stream": True}, *(data for _, data in events)))
    return seeds


def framed(path, line):
    """Return an event's line as the server at a path would send it."""
    if path.startswith("/api/"):
        return line + b"\n"
    if not path.endswith("/converse-stream"):
        return b"data: " + line + b"\n\n"
    with suppress(ValueError, AttributeError, TypeError, RecursionError):
        ((name, data),) = json.loads(line).items()
        return more_formats.Bedrock.encode(name, data)
    return line


def as_exchange(data):
    """Return an input's request and the chunks of its answer; None if it has no known path."""
    lines = data.split(b"\n")
    path = lines[0].decode("latin-1")
    if len(lines) < 3 or path not in (*REQUESTS, "/v1beta/interactions"):
        return None
    chunks = lines[2:]
    if len(chunks) > 1:
        chunks = [framed(path, line) for line in chunks]
    return HttpRequest("POST", SERVER + path, {}, lines[1]), chunks


def read_wire_format(data, folder):
    """Read a call in memory, which is some twenty times as quick as recording it."""
    exchange = as_exchange(data)
    if exchange is None:
        return False
    request, chunks = exchange
    call = recognise(request)
    if call is None:
        return False
    reader = AnswerReader(call.wire, 200, is_stream=call.is_stream)
    for chunk in chunks:
        reader.feed(1, chunk)
    answer = reader.answer()
    request_messages(call.body)
    answered_messages(answer.fields, 200)
    call.wire.identity(answer.fields)
    call.wire.provider_tools(answer.fields)
    account_for(call, answer, 200, {}, was_abandoned=False)
    if answer.stream:
        events = with_events({"type": "span.end", "stream": answer.stream})["events"]
        list(call.wire.framing.encode(events))
    return answer.is_complete


def record_call(data, folder):
    exchange = as_exchange(data)
    if exchange is None:
        return False
    request, chunks = exchange
    return record_and_replay(request, {}, chunks, data)


def opaque_seeds():
    upload = (
        b'--cut\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\n\xff\r\n--cut--'
    )
    bodies = [b'{ "model" : "tts-1", "input": ["Tides"] }', b"a=1&a=2", b"data: {}\n\n", upload]
    return bodies + samples("files-1/runs/files/objects/bd*")()


def read_opaque_exchange(data, folder):
    """Take the input for the body of a request that no wire format reads, and of its answer."""
    path = pick(("/v1/audio/speech", "/v1/files", "/v1/messages/count_tokens"), data)
    headers = {"content-type": pick(CONTENT_TYPES, data), "user-agent": "OpenAI/Python 2.0"}
    request = HttpRequest("POST", SERVER + path, headers, data)
    return record_and_replay(request, headers, [data], data)


def raise_again(error):
    raise error


@contextmanager
def as_an_agent(**variables):
    """Treat the block as a recorded agent's process, and give it the run's id."""
    log_path = os.environ["SFA_LOG_FILE"]
    with capture_runs():
        Program.get().line_handlers = ()  # The block's own handler has another log.
        replay.describe_error = raise_again  # A replay turns an error of ours into a refusal.
        os.environ.update(variables, SFA_LOG_FILE=log_path)
        sfa_logging.configure(record=True, record_files=False, capture_hosts=["127.0.0.1"])
        yield sfa_logging.current_run().run_id


def record_and_replay(request, headers, chunks, data):
    """Record an exchange, show it, and tell whether a replay answers the same request."""
    with as_an_agent() as run_id:
        exchange = intercept(request).exchange
        if exchange is None:
            return False
        exchange.take_head(200, headers)
        for chunk in chunks:
            exchange.take_chunk(chunk)
        exchange.end(EXHAUSTED)
    run_command(pick([*RUN_COMMANDS, "requests last"], data), run=run_id)
    with as_an_agent(SFA_REPLAY=run_id):
        return is_answered(request)


def is_answered(request):
    playback = intercept(request).playback
    if playback is None:  # The request is not known to be for a model, and would be sent.
        return False
    as_sent(playback)
    return playback.refusal is None


def recorded_requests(run):
    """Yield what a run asked, in its LLM calls and its other exchanges."""
    for span in [*run.calls, *run.exchanges.values()]:
        if "url" in span.attributes:
            method = "GET" if span.name.startswith("GET ") else "POST"
            fields = dict(span.input)
            query = "".join(f"?{key}={value}" for key, value in fields.pop("$query", {}).items())
            body = json.dumps(fields).encode() if method == "POST" else None
            yield HttpRequest(method, span.attributes["url"] + query, {}, body)


@cache
def requests_of_sample(run_id):
    for path in SAMPLES.glob(f"*/runs/{run_id}.jsonl"):
        finder = RunFinder(str(path.parent.with_name("executions.jsonl")))
        return list(recorded_requests(finder.load(run_id)))
    return []


def replay_journal(data, folder):
    """Replay a damaged journal, with its stdin and its exchanges, for the sample's own requests."""
    run_id = write_journal(data, folder)
    try:
        source = ReplaySource.find(os.environ["SFA_LOG_FILE"], run_id)
        RecordedInput.of(source.top, ReplayConfig())
        source.check(ReplayConfig())
        source.placeholder_keys()
    except CLEAR_ERRORS:
        return False
    with as_an_agent(SFA_REPLAY=run_id):
        answered = [is_answered(request) for request in requests_of_sample(run_id)]
    return any(answered)


def stream_seeds():
    seeds = [b'[{"candidates": []},\r\n{"error": {}}]', b'data: {}\r\r{"error": {}}']
    for path, _, _, events in replies():
        encode = getattr(server_format(path), "encode", encode_event)
        seeds.append(b"".join(encode(name, data) for name, data in events))
    return seeds


def in_pieces(data):
    size = pick((1, 2, 7, 64), data)
    return [data[start : start + size] for start in range(0, len(data), size)]


def events_in(chunks, framing):
    reader = framing()
    events = []
    for chunk in chunks:
        events += reader.feed(chunk)
    return events


def read_stream(data, folder):
    """A stream has the same events however it is divided, and they can be sent again."""
    data = data[:4000].lstrip()
    for framing in FRAMINGS:
        events = events_in([data], framing)
        assert repr(events_in(in_pieces(data), framing)) == repr(events)
        list(framing.encode({"type": kind, "time": 0, "data": body} for kind, body in events))
    return True


def encoded_seeds():
    seeds = []
    for compress in COMPRESSORS.values():
        seeds += [compress(b"data: {}\n\n" * 20) * 2, compress(bytes(3 * DECODED_LIMIT))]
    return seeds


def decode(chunks, encoding):
    decoder = BodyDecoder(encoding, DECODED_LIMIT)
    return b"".join(decoder.decode(chunk) for chunk in chunks)


def read_encoded_body(data, folder):
    """Any bytes decode within the limit, and compressed ones decode to what they were."""
    for encoding in COMPRESSORS:
        assert len(decode([data], encoding)) <= DECODED_LIMIT + MOST_PAST_THE_LIMIT
    encoding = pick(list(COMPRESSORS), data)
    assert decode(in_pieces(COMPRESSORS[encoding](data)), encoding) == data
    return True


TARGETS = {
    "replay": Target(
        samples("[2c]*/runs/*.jsonl", "exchanges-1/runs/*.jsonl", "stdin-1/runs/*.jsonl"),
        replay_journal,
    ),
    "opaque": Target(opaque_seeds, read_opaque_exchange),
    "calls": Target(wire_seeds, record_call),
    "wire": Target(wire_seeds, read_wire_format),
    "framing": Target(stream_seeds, read_stream),
    "encodings": Target(encoded_seeds, read_encoded_body),
}
