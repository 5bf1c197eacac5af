"""Which requests are captured in a Python child that has no handler.

Such a child may be a project's own tests, whose mocked clients and test servers are left alone.

A child has no handler if its own code has not set up sfa-logging.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from sfa_logging._llm import hosts
from sfa_logging._llm.request import HttpRequest

_SOCKET_FAKERS = ("httpretty", "mocket")
_DEEPEST_WRAPPING = 3  # of one transport in another


class ChildScope:
    """The known providers, the base URLs that the child began with, and ``captureHosts``."""

    def __init__(self, inherited_environment: Mapping[str, str], capture_hosts: list[str]) -> None:
        self._capture_hosts = capture_hosts
        self._base_urls = hosts.base_urls_in_variables(inherited_environment)

    def covers(self, request: HttpRequest) -> bool:
        """Tell whether this process captures a request. What passes our proxy is left to that."""
        if request.is_proxied or sys.modules["socket"].socket.__module__.startswith(_SOCKET_FAKERS):
            return False
        return self._is_known(request)

    def is_own_server(self, request: HttpRequest) -> bool:
        """Tell whether a request goes to a server on this machine that nobody told the child of."""
        return hosts.names_loopback(request.url) and not self._is_known(request)

    def _is_known(self, request: HttpRequest) -> bool:
        if hosts.is_provider(request.url) or hosts.entry_naming(request.url, self._capture_hosts):
            return True
        return any(hosts.is_under(request.url, base_url) for base_url in self._base_urls)


def uses_a_socket(httpx: Any, transport: object, depth: int = 0) -> bool:
    """Tell whether an httpx transport is the real one and not mocked, or is a wrapper of such."""
    for transport_class, method in (
        (httpx.HTTPTransport, "handle_request"),
        (httpx.AsyncHTTPTransport, "handle_async_request"),
    ):
        if isinstance(transport, transport_class):
            # pytest-httpx replaces the first of these, and respx the second. vcrpy does either.
            pool = getattr(transport, "_pool", None)
            is_real = _is_defined_in("httpx", getattr(transport_class, method))
            return is_real and _is_defined_in("httpcore", getattr(pool, method, None))
    if depth == _DEEPEST_WRAPPING:
        return False
    for member in getattr(transport, "__dict__", {}).values():
        is_transport = isinstance(member, (httpx.BaseTransport, httpx.AsyncBaseTransport))
        if is_transport and uses_a_socket(httpx, member, depth + 1):
            return True
    return False


def _is_defined_in(package: str, function: object) -> bool:
    """Tell whether a function's code is in a package, going by its globals.

    `functools.wraps` gives a mock the real function's names, but not its globals.
    """
    return str(getattr(function, "__globals__", {}).get("__name__")).startswith(package)
