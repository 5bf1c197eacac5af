"""Whatever a framework has left switched on, it reaches no host but loopback."""

import sys


def refuse_other_hosts(event, details):
    if event == "socket.getaddrinfo" and details[0] not in ("127.0.0.1", b"127.0.0.1", None):
        raise OSError(f"no network in this test: {details[0]}")


sys.addaudithook(refuse_other_hosts)
