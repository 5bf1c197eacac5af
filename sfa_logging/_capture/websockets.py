"""The adapters for WebSockets: of the `websockets` library, which the SDKs use, and of aiohttp."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sfa_logging._base.runtime import ErrorBoundary, Patches
from sfa_logging._capture.adapting import FORWARDING, take
from sfa_logging._capture.websocket_calls import WebSocketCalls, follow_websocket
from sfa_logging._llm.request import HttpRequest

_CALLS = "_sfa_calls"  # an attribute of a WebSocket whose messages are recorded
_FRAGMENTS = "_sfa_fragments"  # and the start of the message that it is receiving
# The opcodes of continuation, text and binary frames. Gemini sends its JSON as binary.
_MESSAGE_FRAMES = (0, 1, 2)


def patch_sync_client(client: Any, patches: Patches) -> None:
    def handshake(
        original: Callable[..., Any], connection: Any, *args: Any, **options: Any
    ) -> None:
        request = _intercept_handshake(connection.protocol, *args, **options)
        original(connection, *args, **options)
        _follow(connection.protocol, request)

    patches.wrap(client.ClientConnection, "handshake", handshake)


def patch_async_client(client: Any, patches: Patches) -> None:
    async def handshake(
        original: Callable[..., Any], connection: Any, *args: Any, **options: Any
    ) -> None:
        request = _intercept_handshake(connection.protocol, *args, **options)
        await original(connection, *args, **options)
        _follow(connection.protocol, request)

    patches.wrap(client.ClientConnection, "handshake", handshake)


def patch_protocol(protocol: Any, patches: Patches) -> None:
    """Follow the messages of `websockets`, whose clients all pass their frames through here."""
    patches.wrap(protocol.Protocol, "send_text", _send_text)
    patches.wrap(protocol.Protocol, "recv_frame", _receive_frame)
    patches.wrap(protocol.Protocol, "receive_eof", _close)


def _intercept_handshake(
    protocol: Any, additional_headers: Any = None, user_agent_header: Any = None, *_: Any, **__: Any
) -> HttpRequest | None:
    """Describe a handshake by the arguments of `handshake`. Raise if it must not be sent."""
    request = None
    with ErrorBoundary("read a WebSocket's address"):
        uri = getattr(protocol, "uri", None) or protocol.wsuri  # its name before websockets 15
        scheme = "https" if uri.secure else "http"
        host = f"[{uri.host}]" if ":" in uri.host else uri.host
        headers = {"upgrade": "websocket", "user-agent": user_agent_header or ""}
        for name, value in dict(additional_headers or ()).items():
            headers[name.lower()] = value
        request = HttpRequest(
            "GET", f"{scheme}://{host}:{uri.port}{uri.resource_name}", headers, body=None
        )
    if request:
        playback = take(request, set_header=lambda name, value: None).playback
        if playback:
            raise PermissionError(playback.refusal)
    return request


def _follow(websocket: Any, handshake: HttpRequest | None) -> None:
    """Attach to an open WebSocket what records its messages, if they are to be recorded."""
    if handshake:
        vars(websocket)[_CALLS] = follow_websocket(handshake)


def _calls_of(websocket: Any) -> WebSocketCalls | None:
    calls: WebSocketCalls | None = vars(websocket).get(_CALLS)
    return calls


def _send_text(
    original: Callable[..., Any], websocket: Any, data: Any, *args: Any, **options: Any
) -> Any:
    calls = _calls_of(websocket)
    if calls:
        calls.take_sent(data)
    return original(websocket, data, *args, **options)


def _receive_frame(original: Callable[..., Any], protocol: Any, frame: Any) -> Any:
    calls = _calls_of(protocol)
    if calls and frame.opcode in _MESSAGE_FRAMES:
        fragments = vars(protocol).setdefault(_FRAGMENTS, [])
        fragments.append(bytes(frame.data))
        if frame.fin:
            calls.take_received(b"".join(fragments))
            fragments.clear()
    return original(protocol, frame)


def _close(original: Callable[..., Any], websocket: Any, *args: Any, **options: Any) -> Any:
    calls = _calls_of(websocket)
    if calls:
        calls.close()
    return original(websocket, *args, **options)


def patch_aiohttp(client: Any, patches: Patches) -> None:
    """Follow the messages of aiohttp's WebSockets. Its HTTP adapter intercepts the handshake."""
    patches.wrap(client.ClientSession, "_ws_connect", _connect_aiohttp)
    patches.wrap(client.ClientWebSocketResponse, "send_str", _send_text)
    patches.wrap(client.ClientWebSocketResponse, "receive", _receive_from_aiohttp)
    patches.wrap(client.ClientWebSocketResponse, "close", _close)


async def _connect_aiohttp(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    websocket = await original(*args, **options)
    with ErrorBoundary("read a WebSocket's address"):
        sent = websocket._response.request_info
        headers = {name.lower(): value for name, value in sent.headers.items()}
        is_proxied = FORWARDING.get() is not None
        handshake = HttpRequest("GET", str(sent.url), headers, body=None, is_proxied=is_proxied)
        _follow(websocket, handshake)
    return websocket


async def _receive_from_aiohttp(
    original: Callable[..., Any], websocket: Any, *args: Any, **options: Any
) -> Any:
    message = await original(websocket, *args, **options)
    calls = _calls_of(websocket)
    if calls and message.type in _MESSAGE_FRAMES:
        calls.take_received(message.data)
    return message
