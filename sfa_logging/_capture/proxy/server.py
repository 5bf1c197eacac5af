"""The proxy's server. It only forwards: its client is aiohttp's, which is captured like any other.

So recording, replay and the budget treat the program's calls as calls of this process.

It has no timeout and never retries. If the upstream cannot be reached or cuts its answer, it hangs
up on the program at the same point, and the record has the cause.
"""

from __future__ import annotations

import asyncio
import logging
import os
import secrets
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import SplitResult, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import web
from yarl import URL

from sfa_logging._base.diagnostics import report, warn
from sfa_logging._capture.adapting import FORWARDING
from sfa_logging._capture.proxy import routes
from sfa_logging._llm.answer import LARGEST_BODY
from sfa_logging._llm.formats import wire_at
from sfa_logging._masking import text as masking

# These concern one connection, and each side of the proxy sets its own.
_NOT_FORWARDED = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("proxy-authorization", "proxy-connection", "host", "expect", routes.TAKEN_HEADER),
}
_CLIENTS_DEFAULTS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
_SERVERS_DEFAULTS = ("Content-Type", "Date", "Server")
_LONGEST_HEADER = 1 << 17
_HEADER_LIMITS: dict[str, Any] = dict.fromkeys(("max_line_size", "max_field_size"), _LONGEST_HEADER)
# A program that trusts a further authority says so in one of these. OpenSSL reads SSL_CERT_FILE.
_AUTHORITY_VARIABLES = ("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")
_NETWORK_ERRORS = (aiohttp.ClientError, OSError, asyncio.TimeoutError)


class _Answer(web.StreamResponse):
    """An upstream's answer on its way to the program."""

    lacking: tuple[str, ...] = ()


class Proxy:
    """Listens once it is built, and serves within `serving`. `ValueError` if it cannot forward."""

    def __init__(self, upstreams: Mapping[str, SplitResult]) -> None:
        self.was_used = False
        self.upstreams = upstreams
        self._origins = list(dict.fromkeys(map(routes.origin_of, upstreams.values())))
        self._users_proxies = {origin: _users_proxy(origin) for origin in self._origins}
        self._secret = secrets.token_hex(16)
        masking.add_secret(self._secret, "the proxy's path")
        self._listener = socket.create_server((routes.HOST, 0))
        self._port = self._listener.getsockname()[1]

    def variables(self) -> dict[str, str]:
        """Return what to add to the program's environment."""
        found = routes.announcement({self._entrance(origin): origin for origin in self._origins})
        for name, url in self.upstreams.items():
            found[name] = routes.redirected(url, self._entrance(routes.origin_of(url)))
        if getproxies().keys() & {"http", "https", "all"}:  # That proxy could not reach ours.
            for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
                hosts = os.environ.get(name) or os.environ.get(other)
                found[name] = "*" if hosts == "*" else ",".join(filter(None, (hosts, routes.HOST)))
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
                connector=aiohttp.TCPConnector(limit=0, ssl=_trust()),
                timeout=aiohttp.ClientTimeout(total=None),  # The program has its own patience.
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=_CLIENTS_DEFAULTS,
                auto_decompress=False,
                **_HEADER_LIMITS,
            )
        )
        application = web.Application()
        application.router.add_route("*", "/{path:(?s:.*)}", self._handle)
        application.on_response_prepare.append(_drop_defaults)
        unheard = logging.Logger("proxy")  # It would print on the program's terminal.
        unheard.disabled = True
        runner = web.AppRunner(
            application,
            handler_cancellation=True,  # When the program hangs up, so do we.
            shutdown_timeout=0.01,
            auto_decompress=False,
            access_log=None,
            logger=unheard,
            **_HEADER_LIMITS,
        )
        await runner.setup()
        resources.push_async_callback(runner.cleanup)
        await web.SockSite(runner, self._listener, backlog=1024).start()

    def _target(self, raw_path: str) -> tuple[str, str] | None:
        """Return the origin that a request is for, and its path and query there."""
        for origin in self._origins:
            prefix = urlsplit(self._entrance(origin)).path
            start, rest = raw_path[: len(prefix)], raw_path[len(prefix) :]
            if start.isascii() and secrets.compare_digest(start, prefix) and rest[:1] in "/?":
                return origin, routes.path_at(origin, rest)
        return None

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if not (target := self._target(request.raw_path)):
            return web.Response(status=403, text="sfa-log: this is not the proxy's secret path\n")
        self.was_used = True
        origin, url = target[0], URL("".join(target), encoded=True)
        FORWARDING.set(request.headers)
        is_socket = request.headers.get("upgrade", "").lower() == "websocket"
        try:
            return await (self._join if is_socket else self._forward)(request, origin, url)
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
        body: Any = request.content if request.body_exists else None
        if body and wire_at(url.path) and (request.content_length or 0) <= LARGEST_BODY:
            body = await body.read()
        async with self._session.request(
            request.method,
            url,
            headers=_forwarded(request.headers),
            data=body,
            allow_redirects=False,
            proxy=self._users_proxies[origin],
        ) as upstream:
            headers = _forwarded(upstream.headers)
            answer = _Answer(status=upstream.status, reason=upstream.reason, headers=headers)
            answer.lacking = tuple(one for one in _SERVERS_DEFAULTS if one not in upstream.headers)
            if location := upstream.headers.get("location"):
                answer.headers["Location"] = self._followed(urljoin(str(url), location), origin)
            await answer.prepare(request)
            async for chunk in _chunks(upstream.content):
                await answer.write(chunk)
            await answer.write_eof()
            return answer

    def _followed(self, location: str, origin: str) -> str:
        """A client drops its key when it is sent to another origin, so keep it on ours."""
        rest = location.removeprefix(origin)
        return self._entrance(origin) + rest if rest.startswith("/") else location

    async def _join(self, request: web.Request, origin: str, url: URL) -> web.StreamResponse:
        """Pass a WebSocket's messages both ways. They are not recorded."""
        headers = _forwarded(request.headers)
        own = ("sec-websocket-key", "sec-websocket-version", "sec-websocket-extensions")
        offered = request.headers.get("sec-websocket-protocol", "").replace(",", " ").split()
        try:
            far = await self._session.ws_connect(
                url,
                headers=[(name, value) for name, value in headers if name.lower() not in own],
                protocols=offered,
                proxy=self._users_proxies[origin],
                max_msg_size=0,
            )
        except aiohttp.WSServerHandshakeError as error:
            return web.Response(status=error.status)
        try:
            near = web.WebSocketResponse(protocols=[far.protocol or ""], max_msg_size=0)
            await near.prepare(request)
            await asyncio.gather(_pass_messages(near, far), _pass_messages(far, near))
            return near
        finally:
            await far.close()


async def _pass_messages(source: Any, sink: Any) -> None:
    while (message := await source.receive()).type in (
        aiohttp.WSMsgType.TEXT,
        aiohttp.WSMsgType.BINARY,
    ):
        await (sink.send_str if isinstance(message.data, str) else sink.send_bytes)(message.data)
    if message.type == aiohttp.WSMsgType.CLOSE:
        await sink.close(code=message.data or 1000, message=message.extra.encode())
    elif message.type != aiohttp.WSMsgType.CLOSING and not sink.closed:
        raise ConnectionResetError


async def _chunks(reader: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    try:
        async for chunk in reader.iter_any():
            yield chunk
    except _NETWORK_ERRORS:
        yield b"".join(reader._buffer)  # After a cut, the reader withholds what came before it.
        raise


def _forwarded(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _NOT_FORWARDED]


async def _drop_defaults(request: web.Request, answer: web.StreamResponse) -> None:
    for name in answer.lacking if isinstance(answer, _Answer) else ():
        answer.headers.popall(name, None)


def _users_proxy(origin: str) -> str | None:
    """aiohttp can read these variables itself, but would then add credentials from `.netrc`."""
    place, proxies = urlsplit(origin), getproxies()
    url = proxies.get(place.scheme) or proxies.get("all")
    if not url or proxy_bypass(place.netloc):
        return None
    url = url if "://" in url else f"http://{url}"
    if not url.startswith(("http://", "https://")):
        raise ValueError(f"--proxy cannot forward through a {url.partition(':')[0]} proxy")
    return url


def _trust() -> ssl.SSLContext | bool:
    if not (files := list(filter(None, map(os.environ.get, _AUTHORITY_VARIABLES)))):
        return True
    context = ssl.create_default_context()
    for file in files:
        with suppress(OSError):  # Node only warns of a file that it cannot read.
            context.load_verify_locations(file)
    return context
