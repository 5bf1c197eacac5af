"""A loopback server for endpoints that no wire format knows."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.llm_server import Chat, Received, Reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server = self.server
        headers = {name.lower(): value for name, value in self.headers.items()}
        received = Received(self.path, headers, self._read_body())
        server.requests.append(received)
        number = len(server.requests)
        path = self.path.partition("?")[0]
        if path in server.answers:
            reply = server.answers[path]
        elif path.endswith("/chat/completions"):
            body = Chat.body(Reply(f"Reply {number}"), received.body, number)
            reply = Reply(body=json.dumps(body).encode())
        else:
            reply = Reply(
                body=b'{ "id" : "thing_%d", "text": "Heard", "input_tokens": 7 }' % number
            )
        if reply.after == 0:
            self.close_connection = True
            return
        self.send_response(reply.status)
        usual = {"content-type": "application/json", "content-length": len(reply.body)}
        for name, value in {**usual, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_PUT = do_DELETE = do_POST

    def _read_body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body


@contextmanager
def any_server(tls_context=None):
    """It keeps all `requests`. `answers` may give a `Reply` with a body for a path."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.answers = [], {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
