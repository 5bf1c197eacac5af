"""A loopback server that speaks Chat Completions, Responses, Messages and `more_formats`.

    with LlmServer() as server:
        server.script(Reply(tool_calls=[("search", {"q": "x"})]), Reply("Found it."))
        sandbox.run(code, env=server.env)  # base_url=os.environ["OPENAI_BASE_URL"]

When the script is used up, request number N is answered with "Reply N".
"""

import json
import socket
import threading
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OPENAI_KEY = "loopback-openai-key-1234"
ANTHROPIC_KEY = "loopback-anthropic-key-5678"


@dataclass
class Reply:
    """What to answer, in whichever format is asked for."""

    text: str = ""
    tool_calls: list = field(default_factory=list)  # of (name, arguments)
    status: int = 200  # any other gives an error whose message is `text`
    input_tokens: int = 100  # the cached ones included
    cached_tokens: int = 0
    output_tokens: int = 20
    headers: dict = field(default_factory=dict)
    body: bytes | None = None  # sent as it is
    gzip: bool = False
    # After this many events of a stream (0: before any answer) the server does `then`:
    # "wait" for `release()`, "cut" the connection, "end" cleanly, or send an "error" event.
    after: int | None = None
    then: str = "wait"


@dataclass
class Received:
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


class Chat:
    error = (None, {"error": {"message": "Overloaded", "type": "server_error"}})

    @staticmethod
    def body(reply, request, number):
        message = {"role": "assistant", "content": reply.text or None}
        if reply.tool_calls:
            message["tool_calls"] = [
                {
                    "id": f"call_{number}_{index}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for index, (name, arguments) in enumerate(reply.tool_calls)
            ]
        finish = "tool_calls" if reply.tool_calls else "stop"
        return {
            "id": f"chatcmpl-{number}",
            "object": "chat.completion",
            "created": 1700000000,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": reply.input_tokens,
                "completion_tokens": reply.output_tokens,
                "total_tokens": reply.input_tokens + reply.output_tokens,
                "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
            },
        }

    @staticmethod
    def events(body, request):
        head = {key: body[key] for key in ("id", "created", "model")}
        head["object"] = "chat.completion.chunk"

        def chunk(delta, finish=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            return None, {**head, "choices": [choice]}

        (choice,) = body["choices"]
        yield chunk({"role": "assistant"})
        for piece in pieces(choice["message"]["content"] or ""):
            yield chunk({"content": piece})
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            opening = {**call, "index": index, "function": {**call["function"], "arguments": ""}}
            yield chunk({"tool_calls": [opening]})
            for piece in pieces(call["function"]["arguments"]):
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        yield chunk({}, choice["finish_reason"])
        if request.get("stream_options", {}).get("include_usage"):
            yield None, {**head, "choices": [], "usage": body["usage"]}
        yield None, "[DONE]"


class Responses:
    error = ("error", {"type": "error", "message": "Overloaded", "sequence_number": 99})

    @staticmethod
    def body(reply, request, number):
        output = []
        if reply.text:
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            message = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
            output.append({**message, "status": "completed", "content": [part]})
        for index, (name, arguments) in enumerate(reply.tool_calls):
            ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
            call = {"name": name, "arguments": json.dumps(arguments), "status": "completed"}
            output.append({"type": "function_call", **ids, **call})
        return {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 1700000000,
            "model": request["model"],
            "status": "completed",
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": reply.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": reply.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": reply.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": reply.input_tokens + reply.output_tokens,
            },
        }

    @classmethod
    def events(cls, body, request):
        for number, (kind, fields) in enumerate(cls._steps(body)):
            name = f"response.{kind}"
            yield name, {"type": name, "sequence_number": number, **fields}

    @staticmethod
    def _steps(body):
        yield (
            "created",
            {"response": {**body, "status": "in_progress", "output": [], "usage": None}},
        )
        for index, item in enumerate(body["output"]):
            where = {"output_index": index, "item_id": item["id"]}
            empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
            opening = {**item, **empty, "status": "in_progress"}
            yield "output_item.added", {"output_index": index, "item": opening}
            if item["type"] == "message":
                (part,) = item["content"]
                where["content_index"] = 0
                yield "content_part.added", {**where, "part": {**part, "text": ""}}
                for piece in pieces(part["text"]):
                    yield "output_text.delta", {**where, "delta": piece, "logprobs": []}
                yield "output_text.done", {**where, "text": part["text"], "logprobs": []}
                yield "content_part.done", {**where, "part": part}
            else:
                for piece in pieces(item["arguments"]):
                    yield "function_call_arguments.delta", {**where, "delta": piece}
                whole = {"name": item["name"], "arguments": item["arguments"]}
                yield "function_call_arguments.done", {**where, **whole}
            yield "output_item.done", {"output_index": index, "item": item}
        yield "completed", {"response": body}


class Messages:
    error = (
        "error",
        {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    )

    @staticmethod
    def body(reply, request, number):
        content = [{"type": "text", "text": reply.text}] if reply.text else []
        content += [
            {"type": "tool_use", "id": f"toolu_{number}_{index}", "name": name, "input": arguments}
            for index, (name, arguments) in enumerate(reply.tool_calls)
        ]
        return {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": content,
            "stop_reason": "tool_use" if reply.tool_calls else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": reply.input_tokens - reply.cached_tokens,
                "cache_read_input_tokens": reply.cached_tokens,
                "cache_creation_input_tokens": 0,
                "output_tokens": reply.output_tokens,
            },
        }

    @staticmethod
    def events(body, request):
        def event(kind, **fields):
            return kind, {"type": kind, **fields}

        usage = {**body["usage"], "output_tokens": 1}
        opening = {**body, "content": [], "stop_reason": None, "usage": usage}
        yield event("message_start", message=opening)
        for index, block in enumerate(body["content"]):
            if block["type"] == "text":
                empty = {"text": ""}
                deltas = [{"type": "text_delta", "text": text} for text in pieces(block["text"])]
            else:
                empty, parts = {"input": {}}, pieces(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
            yield event("content_block_start", index=index, content_block={**block, **empty})
            for delta in deltas:
                yield event("content_block_delta", index=index, delta=delta)
            yield event("content_block_stop", index=index)
        ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
        usage = {"output_tokens": body["usage"]["output_tokens"]}
        yield event("message_delta", delta=ending, usage=usage)
        yield event("message_stop")


FORMATS = {"completions": Chat, "responses": Responses, "messages": Messages, "compact": Responses}


def encode_event(name, data):
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return ((f"event: {name}\n" if name else "") + f"data: {text}\n\n").encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(ConnectionError):  # Tests leave streams early on purpose.
            super().handle()

    def do_GET(self):
        self._send(Reply(), b'{"object": "list", "data": []}')

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        from tests.support.more_formats import format_at  # It builds on this module.

        wire = format_at(self.path) or FORMATS.get(self.path.partition("?")[0].rpartition("/")[2])
        if wire is None or not raw.startswith(b"{"):
            self.do_GET()
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        received = Received(self.path, headers, raw)
        reply, number = self.server.owner.next_reply(received)
        request = getattr(wire, "read", lambda path, body: body)(self.path, received.body)
        if reply.after == 0 and not self._interrupt(reply):
            return
        if reply.body is not None:
            self._send(reply, reply.body)
        elif reply.status != 200:
            error = {"type": "api_error", "message": reply.text or "Something went wrong"}
            refusal = getattr(wire, "refusal", lambda error: {"type": "error", "error": error})
            self._send(reply, json.dumps(refusal(error)).encode())
        elif request.get("stream"):
            self._stream(reply, wire, wire.events(wire.body(reply, request, number), request))
        else:
            self._send(reply, json.dumps(wire.body(reply, request, number)).encode())

    def _interrupt(self, reply):
        """Return whether the answer goes on."""
        if reply.then == "wait":
            self.server.owner.stalled.set()
            self.server.owner.released.wait(120)
        elif reply.then == "cut":
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
        return reply.then == "wait"

    def _begin(self, reply, headers):
        self.send_response(reply.status)
        encoding = {"content-encoding": "gzip"} if reply.gzip else {}
        for name, value in {"retry-after-ms": "1", **headers, **encoding, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, reply, content):
        if reply.gzip:
            packer = zlib.compressobj(wbits=31)
            content = packer.compress(content) + packer.flush()
        self._begin(reply, {"content-type": "application/json", "content-length": len(content)})
        self.wfile.write(content)

    def _stream(self, reply, wire, events):
        kind = getattr(wire, "content_type", "text/event-stream")
        self._begin(reply, {"content-type": kind, "transfer-encoding": "chunked"})
        packer = zlib.compressobj(wbits=31)

        def send(event):
            data = getattr(wire, "encode", encode_event)(*event)
            self._chunk(
                packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH) if reply.gzip else data
            )

        for count, event in enumerate(events, 1):
            send(event)
            if count == reply.after and not self._interrupt(reply):
                if reply.then == "cut":
                    return
                if reply.then == "error":
                    send(wire.error)
                break
        if reply.gzip:
            self._chunk(packer.flush())
        self._chunk(b"")

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class LlmServer:
    """`requests` holds the LLM requests that arrived. `env` points both SDKs at the server."""

    def __init__(self):
        self.requests = []
        self.stalled = threading.Event()  # set when a reply begins to wait for `release`
        self.released = threading.Event()
        self._replies = deque()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": OPENAI_KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": ANTHROPIC_KEY,
        }

    def script(self, *replies):
        """Queue the next answers. A string stands for a plain reply."""
        self._replies.extend(Reply(one) if isinstance(one, str) else one for one in replies)

    def release(self):
        self.released.set()

    def next_reply(self, received):
        with self._lock:
            self.requests.append(received)
            number = len(self.requests)
            return self._replies.popleft() if self._replies else Reply(f"Reply {number}"), number

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.release()
        self._server.shutdown()
        self._server.server_close()
