"""Keeping the programs that a replay starts from calling a model, though they have no handler.

Python finds our `sitecustomize`, which guards its sockets. Any other program is given base URLs
that lead to a server which only refuses.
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

from sfa_logging._base.process_wide import Patches
from sfa_logging._capture.interception import judge_unread
from sfa_logging._capture.proxy import routes
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.request import HttpRequest
from sfa_logging._replay.playback import refusal

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_TRUE_URLS = "SFA_REPLAY_BASE_URLS"  # what `sitecustomize` puts back
_ENV_POSITION = 10  # among the arguments of `Popen`


def guard(patches: Patches, *, is_offline: bool) -> None:
    patches.set_item(os.environ, "PYTHONPATH", _python_path(os.environ))
    dead_end = _DeadEnd(patches)

    def guarded(given: Mapping[Any, Any]) -> dict[str, str]:
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        if "SFA_REPLAY" not in env:  # as when a tool gives its command few variables
            env |= {key: value for key, value in os.environ.items() if key.startswith("SFA_REPLAY")}
        env["PYTHONPATH"] = _python_path(env)
        if is_offline and _TRUE_URLS not in env and not routes.announced():
            names = {*routes.USUAL_VARIABLES, *(wire.base_url_variable for wire in WIRES.values())}
            env[_TRUE_URLS] = json.dumps({name: env.get(name) for name in names})
            env |= dict.fromkeys(names, dead_end.url)
        return env

    def start(original: Callable[..., None], process: Any, *args: Any, **options: Any) -> None:
        if len(args) <= _ENV_POSITION:
            given = options.get("env")
            options["env"] = guarded(os.environ if given is None else given)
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


def _python_path(env: Mapping[str, str]) -> str:
    others = [path for path in env.get("PYTHONPATH", "").split(os.pathsep) if path != _STARTUP]
    return os.pathsep.join([_STARTUP, *(others if any(others) else ())])


class _DeadEnd:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches

    @cached_property
    def url(self) -> str:
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Refuser)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._patches.on_undo(server.server_close)
        self._patches.on_undo(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"


class _Refuser(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        length = self.headers.get("content-length", "")
        self.rfile.read(int(length) if length.isdecimal() else 0)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = HttpRequest(self.command, f"http://127.0.0.1{self.path}", headers, None)
        cause = "its program has no handler. Record and replay it with sfa-log run --proxy"
        answer = refusal(request, str(judge_unread(request, cause)))
        self.send_response(400)
        for name, value in {**answer.headers, "content-length": len(answer.chunks[0])}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer.chunks[0])

    do_GET = do_PUT = do_DELETE = do_POST

    def log_message(self, *details: Any) -> None:
        pass
