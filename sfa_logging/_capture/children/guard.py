"""Keeping the programs that a replay starts from calling a model, though they have no handler.

A Python child loads our `sitecustomize` as it starts, and so gets its answers from the replay. Any
other program is given base URLs that lead to a server which only refuses.

A child has no handler if its own code has not set up sfa-logging.
"""

from __future__ import annotations

import json
import os
import subprocess
import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from sfa_logging._base.runtime import Patches
from sfa_logging._base.settings import REPLAY_VARIABLE
from sfa_logging._capture.children.passing import (
    ENV_POSITION,
    environment_as_text,
    export_startup_variables,
    startup_variables,
)
from sfa_logging._capture.interception import judge_unread
from sfa_logging._capture.proxy import routes
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.request import HttpRequest
from sfa_logging._replay.config import replay_variables
from sfa_logging._replay.playback import refusal

_TRUE_URLS = "SFA_REPLAY_BASE_URLS"  # what `sitecustomize` puts back


def guard(patches: Patches, *, is_offline: bool) -> None:
    """Change the environment of every program that this process starts from now on.

    `is_offline` says that the replay may send no call. Only then are the base URLs redirected.
    """
    export_startup_variables(patches)
    refusing_server = _RefusingServer(patches)

    def guarded(given: Mapping[Any, Any] | None) -> dict[str, str]:
        """Return a child's environment, with the variables that tie it to the replay."""
        env = environment_as_text(given)
        if REPLAY_VARIABLE not in env:  # as when a tool gives its command few variables
            env.update(replay_variables(os.environ))
        env.update(startup_variables(env))
        is_redirected = _TRUE_URLS in env
        is_behind_our_proxy = bool(routes.announced())  # which answers from the record itself
        if is_offline and not is_redirected and not is_behind_our_proxy:
            _redirect_base_urls(env, refusing_server.url)
        return env

    def start(original: Callable[..., None], process: Any, *args: Any, **options: Any) -> None:
        if len(args) <= ENV_POSITION:
            options["env"] = guarded(options.get("env"))
        original(process, *args, **options)

    def system(original: Callable[[Any], int], command: Any) -> int:
        changes = Patches()
        try:
            for name, value in guarded(os.environ).items():
                changes.set_item(os.environ, name, value)
            return original(command)
        finally:
            changes.undo()

    patches.wrap(subprocess.Popen, "__init__", start)
    patches.wrap(os, "system", system)


def _redirect_base_urls(env: dict[str, str], url: str) -> None:
    """Point each provider's base URL in `env` at `url`, and save the old ones in a variable."""
    names = set(routes.USUAL_VARIABLES)
    names.update(wire.base_url_variable for wire in WIRES.values())
    env[_TRUE_URLS] = json.dumps({name: env.get(name) for name in names})
    for name in names:
        env[name] = url


class _RefusingServer:
    """A loopback server that refuses every request. It starts when its URL is first needed."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches

    @cached_property
    def url(self) -> str:
        server = ThreadingHTTPServer(("127.0.0.1", 0), _RefusingHandler)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._patches.on_undo(server.server_close)
        self._patches.on_undo(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"


class _RefusingHandler(BaseHTTPRequestHandler):
    """Counts a request as refused, and answers with the reason."""

    def do_POST(self) -> None:
        length = self.headers.get("content-length", "")
        if length.isdecimal():
            self.rfile.read(int(length))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = HttpRequest(self.command, f"http://127.0.0.1{self.path}", headers, body=None)
        cause = "its program has no handler. Record and replay it with sfa-log run --proxy"
        answer = refusal(request, str(judge_unread(request, cause)))
        self.send_response(400)
        for name, value in {**answer.headers, "content-length": len(answer.chunks[0])}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer.chunks[0])

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def log_message(self, *details: Any) -> None:
        pass
