"""Which unrecorded requests a replay holds back, since they may change something elsewhere."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from sfa_logging._llm.credential_endpoints import is_credential_endpoint
from sfa_logging._llm.hosts import entry_naming, names_loopback
from sfa_logging._llm.request import HttpRequest
from sfa_logging._replay.http_commands import is_from_a_command

MAIL = "MAIL"  # stands for the method of a message that `smtplib` sends
# CONNECT only opens a tunnel, and PRI a connection of HTTP/2.
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "CONNECT", "PRI")
_OAUTH_TOKEN_PATH = r".*/oauth2?(/v[\d.]+)?/token"
# By host and path: OpenTelemetry, Sentry, PostHog, LangSmith and Langfuse.
_TELEMETRY = (
    r".*/v1/(traces|metrics|logs)",
    r".*/api/\d+/envelope/",
    r"[^/]*\.posthog\.com/(batch|capture|i/v0/e)/?",
    r"[^/]*\.smith\.langchain\.com/runs(/batch|/multipart)?",
    r".*/api/public/ingestion",
)


def is_unsafe(request: HttpRequest) -> bool:
    """Tell whether a request's method is one that may change something."""
    return request.method.upper() not in _SAFE_METHODS


def may_change_something(request: HttpRequest) -> bool:
    """Tell whether a request may change something beyond this machine."""
    if not is_unsafe(request) or is_credential_endpoint(request.url):
        return False
    return not names_loopback(request.url)


def is_sign_in(request: HttpRequest, capture_hosts: Iterable[str]) -> bool:
    """Tell whether a request fetches the OAuth token for a recorded API, which is never stored."""
    is_for_a_token = re.fullmatch(_OAUTH_TOKEN_PATH, request.path) is not None
    return is_for_a_token and entry_naming(request.url, capture_hosts) is not None


def is_telemetry(request: HttpRequest) -> bool:
    """Tell whether a request is a library's report on the program, which nothing waits for."""
    address = host_of(request.url) + request.path
    return any(re.fullmatch(pattern, address) for pattern in _TELEMETRY)


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


def name_of_request(request: HttpRequest) -> str:
    """Return ``POST to pay.example``. The path is left out, since a webhook's is its secret."""
    return f"{request.method.upper()} to {_host_as_typed(request)}"


def _host_as_typed(request: HttpRequest) -> str:
    host = host_of(request.url)
    if ":" in host:  # IPv6
        return f"[{host}]"
    return host


def cures_for(request: HttpRequest, *, is_captured: bool, tool: str | None) -> list[str]:
    """List the ways to get a replay past a held request. `tool` is the function that sends it."""
    host = _host_as_typed(request)
    cures = []
    if tool:
        cures.append(f"To give the tool's recorded result instead, add --recorded-tool {tool}")
    cures.append(f"If sending it twice is harmless, add --allow-host {host}")
    can_be_captured = request.method != MAIL and not is_from_a_command(request)
    if can_be_captured and not is_captured:
        cures.append(f"A run that is recorded with {host} in captureHosts has its answer")
    return cures


def why_held_back(request: HttpRequest, cures: list[str]) -> str:
    """Explain it to the user, and to the model, which may be shown this as a tool's result."""
    return (
        f"this {name_of_request(request)} may change something, and the record has no answer to"
        f" it. The recorded run may have sent it already. {'. '.join(cures)}"
    )
