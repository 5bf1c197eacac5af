"""What lies between a client and a model, on loopback: TLS, a forward proxy, a closed port."""

import selectors
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import trustme

from tests.support.llm_server import LlmServer


@contextmanager
def tls_server(folder):
    """An `LlmServer` that speaks HTTPS. Its `ca_file` makes a client trust it."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = LlmServer()
    server._server.socket = context.wrap_socket(server._server.socket, server_side=True)
    server._server.handle_error = lambda *arguments: None  # A cut breaks TLS on purpose.
    server.url = server.url.replace("http:", "https:")
    server.ca_file = str(folder / "authority.pem")
    authority.cert_pem.write_to_path(server.ca_file)
    with server:
        yield server


@contextmanager
def closed_port():
    """Give a URL at which connections are refused."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


class _Forwarding(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n")) + b"\r\n"
        method, target, _ = head.decode().split(maxsplit=2)
        self.server.heads.append(head.decode())
        place = urlsplit(f"//{target}" if method == "CONNECT" else target)
        assert place.hostname == "127.0.0.1"
        with socket.create_connection((place.hostname, place.port)) as far, suppress(OSError):
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far.sendall(head.replace(f"http://{place.netloc}".encode(), b"", 1))
            self._relay(far)

    def _relay(self, far):
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection, selectors.EVENT_READ, far)
            selector.register(far, selectors.EVENT_READ, self.connection)
            while True:
                for key, _ in selector.select():
                    if not (data := key.fileobj.recv(65536)):
                        return
                    key.data.sendall(data)


@contextmanager
def forward_proxy():
    """A user's own HTTP proxy, with a `url`, and the `heads` of the requests that it got."""
    with ThreadingTCPServer(("127.0.0.1", 0), _Forwarding) as proxy:
        proxy.daemon_threads, proxy.heads = True, []
        proxy.url = f"http://127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()
