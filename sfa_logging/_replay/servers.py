"""Which recorded server a server of this run stands for. Its address may be another."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from urllib.parse import urlsplit

from sfa_logging._llm.formats import WIRES
from sfa_logging._replay.mapping import ValueMap
from sfa_logging._replay.pools import Asked, Recorded
from sfa_logging._replay.source import api_root

_EPHEMERAL = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\]):[3-6]\d{4}\b")


def server_of(api: str, url: str) -> str:
    """Return a call's base URL, with the name of its API, since one server may offer several."""
    endpoint = getattr(WIRES.get(api), "path", "")  # Some have the model's name in theirs.
    parts = urlsplit(url)
    if endpoint.startswith("/") and parts.path.endswith(endpoint):
        return f"{parts.netloc.lower()}{parts.path.removesuffix(endpoint)} ({api})"
    return f"{api_root(url).rstrip('/')} ({api})"


def has_ephemeral_port(server: str) -> bool:
    """Tell whether a server, such as a test's, gets a new address whenever it starts."""
    return bool(_EPHEMERAL.match(server))


class RecordedServers:
    """The servers that the recorded run called. Several of one API map one to one."""

    def __init__(self, calls: Iterable[Recorded], values: ValueMap) -> None:
        self._values = values
        self._by_api: dict[str, dict[str, None]] = {}
        for call in calls:
            self._by_api.setdefault(call.target.api, {})[call.server] = None

    def candidates_for(self, asked: Asked) -> list[str]:
        """Return the recorded servers whose answers a request may get."""
        servers = list(self._by_api.get(asked.target.api, ()))
        if len(servers) <= 1:
            return servers
        if asked.server in self._values.old_for:
            return [self._values.old_for[asked.server]]
        unmapped = [server for server in servers if server not in self._values.new_for]
        if asked.server in servers:
            return [server for server in unmapped if server == asked.server]
        return [server for server in unmapped if not _is_still_configured(server)]


def _is_still_configured(server: str) -> bool:
    """Tell whether this process's arguments or variables name a recorded server.

    Then it has not moved, and no other stands for it.
    """
    address = re.escape(server.partition(" ")[0].removesuffix("/v1"))
    in_a_url = re.compile(rf"//{address}(?![\w.:-])")
    return any(in_a_url.search(text) for text in [*sys.argv, *os.environ.values()])
