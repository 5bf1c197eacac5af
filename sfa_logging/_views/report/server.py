"""The viewer's server. It holds private prompts, so it only reads, and only for its own user.

A request names a session by its whole id, and a pack or checkpoint by its place among those that
the command was given. No path ever comes from a request.
"""

from __future__ import annotations

import asyncio
import json
import secrets
import socket
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler

from sfa_logging._base.errors import NotFoundError
from sfa_logging._journal.file import JournalError
from sfa_logging._journal.finder import RunFinder
from sfa_logging._log.query import Query
from sfa_logging._views.report.changed_files import files_data
from sfa_logging._views.report.compare import ComparedSide, compare_data
from sfa_logging._views.report.live import LiveHistory, LiveSession
from sfa_logging._views.report.page import COMPACT_JSON, render
from sfa_logging._views.report.search import search_data
from sfa_logging._views.report.token_chart import token_chart_data

HOST = "127.0.0.1"
_SESSIONS_KEPT = 8
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class RequestedRun(NamedTuple):
    """A run that the command was given: where it is, its session, and the key of its row."""

    finder: RunFinder
    session_id: str
    key: str


class ViewerServer:
    """Serves the runs of `history` that match `query`, their sessions, and those of `named`."""

    def __init__(self, history: RunFinder, query: Query, named: Sequence[RequestedRun]) -> None:
        self._secret = secrets.token_urlsafe(24)
        self._named = named
        self._query = query
        self._finders = {"": history}  # by the parameter `source`
        for number, requested in enumerate(named):
            self._finders[str(number)] = requested.finder
        self._history = lru_cache(1)(lambda: LiveHistory(history, query))  # made when first needed
        self._sessions = lru_cache(_SESSIONS_KEPT)(LiveSession)

    def address(self, port: int) -> str:
        """Return the address of the history, of the one run that was named, or of the two."""
        root = f"http://{HOST}:{port}/{self._secret}/"
        parameters = []
        for number, requested in enumerate(self._named):
            parameters.append(("id", requested.session_id))
            parameters.append(("source", str(number)))
            parameters.append(("run", requested.key))
        if len(self._named) == 1:
            return f"{root}session?{urlencode(parameters)}"
        if len(self._named) == 2:
            return f"{root}compare?{urlencode(parameters)}"
        return root

    async def serve(self, listener: socket.socket) -> None:
        """Answer until cancelled."""
        for requested in self._named:  # Read these while the browser starts.
            self._sessions(requested.finder, requested.session_id).advance()
        app = web.Application(middlewares=[self._guard])
        routes = {
            "": self._overview,
            "session": self._session,
            "search": self._search,
            "details": self._details,
            "tokens": self._tokens,
            "files": self._files,
            "compare": self._compare,
        }
        for path, handler in routes.items():
            app.router.add_get(f"/{self._secret}/{path}", handler)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Refuse a request without the secret, and turn a run that is gone into a 404."""
        # The name keeps out a site that points its DNS at us. Any port passes, for `ssh -L`.
        if request.headers.get("Host", "").partition(":")[0] not in (HOST, "localhost"):
            raise web.HTTPForbidden(text="This server answers only as 127.0.0.1 or localhost.")
        first_segment, _, _ = request.path[1:].partition("/")
        if not secrets.compare_digest(
            first_segment.encode(errors="replace"), self._secret.encode()
        ):
            raise web.HTTPForbidden(text="Open the whole address that `sfa-log view` printed.")
        try:
            response = await handler(request)
        except (NotFoundError, OSError, JournalError) as error:
            response = web.Response(status=404, text=str(error))
        response.headers.update(_HEADERS)
        return response

    async def _overview(self, request: web.Request) -> web.Response:
        history = self._history()
        history.advance()
        known_version = request.query.get("after")
        return _answer(request, "overview", history.version, lambda: history.data(known_version))

    async def _session(self, request: web.Request) -> web.Response:
        live = self._live(request)
        live.now()  # This reads what is new, and raises if the session is gone.
        known_version = request.query.get("after")
        return _answer(request, "session", live.version, lambda: live.data(known_version))

    async def _details(self, request: web.Request) -> web.Response:
        return _json(self._live(request).details(request.query.getall("row", [])))

    async def _tokens(self, request: web.Request) -> web.Response:
        return _json(token_chart_data(self._live(request).now()))

    async def _files(self, request: web.Request) -> web.Response:
        return _json(files_data(self._live(request).now()))

    async def _search(self, request: web.Request) -> web.Response:
        """Search in a thread, so that the other pages stay live during a long search."""
        text = request.query.get("text", "")
        return _json(await asyncio.to_thread(search_data, self._finders[""], text, self._query))

    async def _compare(self, request: web.Request) -> web.Response:
        a = self._side(request, 0)
        b = self._side(request, 1)
        version = max(self._live(request, 0).version, self._live(request, 1).version)
        return _answer(request, "compare", version, lambda: compare_data(a, b))

    def _side(self, request: web.Request, number: int) -> ComparedSide:
        """Return the first (0) or second (1) run that a request names.

        It names a session, and one row of that session's timeline by its key. Without a key, this
        is the session's first run. Only the row of a run has a `node`, its place in the tree.
        """
        session = self._live(request, number).now()
        key = _parameter(request, "run", number)
        row = session.by_key.get(key or session.keys[session.rows[0]])
        if not (row and row.node):
            raise NotFoundError("The session has no such run, or it has been pruned.")
        return ComparedSide(session, row)

    def _live(self, request: web.Request, number: int = 0) -> LiveSession:
        """Return the first (0) or second (1) session that a request names."""
        finder = self._finders.get(_parameter(request, "source", number))
        session_id = _parameter(request, "id", number)
        if finder is None or not session_id:
            raise NotFoundError("The address names no session.")
        return self._sessions(finder, session_id)


def _parameter(request: web.Request, name: str, number: int) -> str:
    """Return one of the values of a parameter that may be repeated; "" if there is none."""
    values = request.query.getall(name, [])
    if number < len(values):
        return values[number]
    return ""


def _answer(
    request: web.Request, template: str, version: int, make: Callable[[], dict[str, Any]]
) -> web.Response:
    """Give the page, or to a page that asks what came `after` its version, the newer data."""
    after = request.query.get("after")
    if after == str(version):
        return web.Response(status=204)
    page = make() | {"version": str(version)}
    if after:
        return _json(page)
    html = "".join(render(template, page, is_live=True))
    return web.Response(body=html.encode(errors="replace"), content_type="text/html")


def _json(value: object) -> web.Response:
    body = json.dumps(value, **COMPACT_JSON).encode(errors="replace")
    return web.Response(body=body, content_type="application/json")
