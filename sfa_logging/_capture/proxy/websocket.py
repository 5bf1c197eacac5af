"""Passing a WebSocket through the proxy."""

from __future__ import annotations

import asyncio
from typing import Any

import aiohttp
from aiohttp import WSMsgType, web
from yarl import URL

# aiohttp makes its own handshake with each side.
_HANDSHAKE_HEADERS = ("sec-websocket-key", "sec-websocket-version", "sec-websocket-extensions")


async def relay_websocket(
    request: web.Request,
    session: aiohttp.ClientSession,
    url: URL,
    headers: list[tuple[str, str]],
    users_proxy: str | None,
) -> web.StreamResponse:
    """Connect to the upstream, and pass messages both ways until either side closes."""
    headers = [(name, value) for name, value in headers if name.lower() not in _HANDSHAKE_HEADERS]
    protocols = request.headers.get("sec-websocket-protocol", "").replace(",", " ").split()
    try:
        upstream = await session.ws_connect(
            url, headers=headers, protocols=protocols, proxy=users_proxy, max_msg_size=0
        )
    except aiohttp.WSServerHandshakeError as error:
        return web.Response(status=error.status)
    try:
        program = web.WebSocketResponse(protocols=[upstream.protocol or ""], max_msg_size=0)
        await program.prepare(request)
        await asyncio.gather(_pass_messages(program, upstream), _pass_messages(upstream, program))
        return program
    finally:
        await upstream.close()


async def _pass_messages(source: Any, sink: Any) -> None:
    """Copy messages in one direction. Raises `ConnectionResetError` if the source is cut."""
    while True:
        message = await source.receive()
        if message.type == WSMsgType.TEXT:
            await sink.send_str(message.data)
        elif message.type == WSMsgType.BINARY:
            await sink.send_bytes(message.data)
        elif message.type == WSMsgType.CLOSE:
            await sink.close(code=message.data or 1000, message=message.extra.encode())
            return
        elif message.type == WSMsgType.CLOSING or sink.closed:
            return
        else:
            raise ConnectionResetError
