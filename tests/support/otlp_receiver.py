"""An OTLP/HTTP backend on loopback, which decodes with the official protobuf classes."""

import gzip
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Received:
    name: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict
    resource: dict
    events: dict
    proto: object


def _plain(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_plain(item) for item in value.array_value.values]
    return getattr(value, kind)


def _as_dict(attributes):
    return {pair.key: _plain(pair.value) for pair in attributes}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        self.server.requests.append((self.path, self.headers, body))
        answers = self.server.answers
        status, content_type, answer = answers.pop(0) if answers else Receiver.ACCEPT
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass


class Receiver(HTTPServer):
    """Gives the `answers` in order, and accepts whatever comes after them."""

    ACCEPT = (200, "application/x-protobuf", b"")

    def __init__(self, keep=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = deque(maxlen=None if keep else 0)
        self.answers = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def bytes(self):
        return b"".join(body for _, _, body in self.requests)

    def spans(self):
        return [
            Received(
                span.name,
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                _as_dict(span.attributes),
                _as_dict(group.resource.attributes),
                {event.name: _as_dict(event.attributes) for event in span.events},
                span,
            )
            for _, _, body in self.requests
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
