"""The proxy's server. It only forwards: its client is aiohttp's, which is captured like any other.

So recording, replay and the budget treat the program's calls as calls of this process.

It has no timeout and never retries. If the upstream cannot be reached or cuts its answer, it hangs
up on the program at the same point, and the record has the cause.

An upstream is a server that the proxy forwards to. An entrance is the proxy's own URL for one
upstream's origin, and has a secret in its path.
"""

from __future__ import annotations

import asyncio
import logging
import secrets
import socket
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import SplitResult, urljoin, urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from sfa_logging._base.runtime import report, warn
from sfa_logging._capture.adapting import FORWARDING
from sfa_logging._capture.proxy import network, routes
from sfa_logging._capture.proxy.websocket import relay_websocket
from sfa_logging._llm.answer import LARGEST_BODY
from sfa_logging._llm.formats import wire_at
from sfa_logging._masking import text as masking

# These concern one connection, and each side of the proxy sets its own.
_NOT_FORWARDED = {
    "connection",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    routes.TAKEN_HEADER,
}
# aiohttp would add these to a request or a response that lacks them.
_CLIENTS_DEFAULTS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_SERVERS_DEFAULTS = ("Content-Type", "Date", "Server")
# These tell the program where to send its next request.
_URL_HEADERS = ("Location", "x-goog-upload-url")
_LONGEST_HEADER = 1 << 17
_HEADER_LIMITS: dict[str, Any] = {
    "max_line_size": _LONGEST_HEADER,
    "max_field_size": _LONGEST_HEADER,
}
_NETWORK_ERRORS = (aiohttp.ClientError, OSError, asyncio.TimeoutError)


class _ForwardedResponse(web.StreamResponse):
    """An upstream's answer on its way to the program."""

    absent_headers: tuple[str, ...] = ()  # those of `_SERVERS_DEFAULTS` that it did not have


class Proxy:
    """Listens once it is built, and serves within `serving`. `ValueError` if it cannot forward."""

    def __init__(self, upstreams: Mapping[str, SplitResult]) -> None:
        self.was_used = False
        self.upstreams = upstreams
        origins = [routes.origin_of(url) for url in upstreams.values()]
        self._origins = list(dict.fromkeys(origins))
        self._users_proxies = {origin: network.users_proxy(origin) for origin in self._origins}
        self._secret = secrets.token_hex(16)
        masking.add_secret(self._secret, "the proxy's path")
        self._listener = socket.create_server((routes.HOST, 0))
        self._port = self._listener.getsockname()[1]

    def variables(self) -> dict[str, str]:
        """Return what to add to the program's environment."""
        found = routes.announcement({self._entrance(origin): origin for origin in self._origins})
        for name, url in self.upstreams.items():
            found[name] = routes.redirected(url, self._entrance(routes.origin_of(url)))
        found.update(network.variables_to_reach(routes.HOST))
        return found

    def _entrance(self, origin: str) -> str:
        return f"http://{routes.HOST}:{self._port}/{self._secret}-{self._origins.index(origin):02}"

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Serve from a thread, since the main one waits for the program's signals."""
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="sfa-proxy", daemon=True)
        resources = AsyncExitStack()
        loop.run_until_complete(self._start(resources))
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(resources.aclose())
            loop.close()

    async def _start(self, resources: AsyncExitStack) -> None:
        self._session = await resources.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=network.tls_context()),
                timeout=aiohttp.ClientTimeout(total=None),  # The program has its own timeout.
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=_CLIENTS_DEFAULTS,
                auto_decompress=False,
                **_HEADER_LIMITS,
            )
        )
        application = web.Application()
        application.router.add_route("*", "/{path:(?s:.*)}", self._handle)
        application.on_response_prepare.append(_drop_defaults)
        silent_logger = logging.Logger("proxy")  # aiohttp would print on the program's terminal.
        silent_logger.disabled = True
        runner = web.AppRunner(
            application,
            handler_cancellation=True,  # When the program hangs up, so do we.
            shutdown_timeout=0.01,
            auto_decompress=False,
            access_log=None,
            logger=silent_logger,
            **_HEADER_LIMITS,
        )
        await runner.setup()
        resources.push_async_callback(runner.cleanup)
        await web.SockSite(runner, self._listener, backlog=1024).start()

    def _target(self, raw_path: str) -> tuple[str, str] | None:
        """Return the origin that a request is for, and its path and query there."""
        for origin in self._origins:
            prefix = urlsplit(self._entrance(origin)).path
            start = raw_path[: len(prefix)]
            rest = raw_path[len(prefix) :]
            has_prefix = start.isascii() and secrets.compare_digest(start, prefix)
            if has_prefix and rest[:1] in ("", "/", "?"):
                return origin, routes.path_at(origin, rest)
        return None

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        """Forward one request of the program's, and hang up on the program if that fails."""
        target = self._target(request.raw_path)
        if target is None:
            return web.Response(status=403, text="sfa-log: this is not the proxy's secret path\n")
        self.was_used = True
        origin, path = target
        url = URL(origin + path, encoded=True)
        FORWARDING.set(request.headers)
        try:
            if request.headers.get("upgrade", "").lower() == "websocket":
                if _prefers_http(request, url):
                    return web.Response(status=HTTPStatus.UPGRADE_REQUIRED)
                headers = _forwarded(request.headers)
                proxy = self._users_proxies[origin]
                return await relay_websocket(request, self._session, url, headers, proxy)
            return await self._forward(request, origin, url)
        except aiohttp.ClientSSLError as error:  # The program cannot learn this from a hang-up.
            warn(f"the proxy cannot make a secure connection to {origin}: {error}")
        except _NETWORK_ERRORS:
            pass
        except Exception as error:
            report("forward a request", error)
        # An answer of our own, such as 502, would pass for the upstream's.
        if request.transport:
            request.transport.close()
        return web.Response()

    async def _forward(self, request: web.Request, origin: str, url: URL) -> web.StreamResponse:
        body = await _request_body(request)
        async with self._session.request(
            request.method,
            url,
            headers=_forwarded(request.headers),
            data=body,
            allow_redirects=False,
            proxy=self._users_proxies[origin],
        ) as upstream:
            headers = _forwarded(upstream.headers)
            answer = _ForwardedResponse(
                status=upstream.status, reason=upstream.reason, headers=headers
            )
            answer.absent_headers = tuple(
                name for name in _SERVERS_DEFAULTS if name not in upstream.headers
            )
            for name in _URL_HEADERS:
                if upstream.headers.get(name):
                    next_url = urljoin(str(url), upstream.headers[name])
                    answer.headers[name] = self._redirect_url(next_url, origin)
            await answer.prepare(request)
            async for chunk in _chunks(upstream.content):
                await answer.write(chunk)
            await answer.write_eof()
            return answer

    def _redirect_url(self, location: str, origin: str) -> str:
        """Keep a redirect within the origin on the proxy: a client drops its key for a new host."""
        if location.startswith(f"{origin}/"):
            return self._entrance(origin) + location.removeprefix(origin)
        return location


def _prefers_http(request: web.Request, url: URL) -> bool:
    """Tell whether a WebSocket is one that Codex opens to a model.

    Codex falls back to HTTP if it is turned down, and only HTTP can be replayed.
    """
    client = request.headers.get("originator", "") + request.headers.get("user-agent", "")
    return "codex" in client.lower() and wire_at(url.path) is not None


async def _request_body(request: web.Request) -> bytes | AsyncIterator[bytes] | None:
    """Return the body to forward: whole, so that it can be recorded, unless it is too large."""
    if not request.body_exists:
        return None
    start = bytearray()
    async for chunk in request.content.iter_any():
        start += chunk
        if len(start) > LARGEST_BODY:
            return _continued(bytes(start), request.content)
    return bytes(start)


async def _continued(start: bytes, rest: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    yield start
    async for chunk in rest.iter_any():
        yield chunk


async def _chunks(reader: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """Yield all of a body that arrives, even if the connection is then cut."""
    try:
        async for chunk in reader.iter_any():
            yield chunk
    except _NETWORK_ERRORS:
        yield b"".join(reader._buffer)  # After a cut, the reader withholds what came before it.
        raise


def _forwarded(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the headers that go on to the other side."""
    dropped = set(_NOT_FORWARDED)
    for name, value in headers.items():
        if name.lower() == "connection":  # It names further headers of this connection alone.
            dropped.update(value.lower().replace(",", " ").split())
    return [(name, value) for name, value in headers.items() if name.lower() not in dropped]


async def _drop_defaults(request: web.Request, answer: web.StreamResponse) -> None:
    """Remove the headers that aiohttp has added to the upstream's."""
    if isinstance(answer, _ForwardedResponse):
        for name in answer.absent_headers:
            answer.headers.popall(name, None)
