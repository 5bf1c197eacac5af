"""Warns when a Python child that lacks our package calls a model, since nothing else will see it.

`_sfa_child_watch` runs this file by its path, so it imports nothing of ours.
"""

import os
import runpy
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

_BASE_URL_VARIABLES = (
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
    "ANTHROPIC_BASE_URL",
    "GOOGLE_GEMINI_BASE_URL",
)
# With either of these, the base URLs lead to a server of ours, which sees the calls.
_REDIRECTING_VARIABLES = {"SFA_PROXY_ROUTES", "SFA_REPLAY_BASE_URLS"}


class UnseenCallWarning:
    """Its `audit` is an audit hook, which hears of each host that the program looks up."""

    def __init__(self, package_folder: str, inherited_environment: Mapping[str, str]) -> None:
        hosts = runpy.run_path(os.path.join(package_folder, "_llm", "provider_hosts.py"))
        self._is_provider_host = hosts["is_provider_host"]
        self._base_addresses = _base_addresses(inherited_environment)
        self._has_warned = False

    def audit(self, event: str, details: tuple[Any, ...]) -> None:
        if event != "socket.getaddrinfo" or self._has_warned:
            return
        with suppress(Exception):  # The look-up must not fail, whatever its arguments or stderr.
            self._warn_if_for_a_model(os.fsdecode(details[0]), details[1])

    def _warn_if_for_a_model(self, host: str, port: object) -> None:
        if self._is_provider_host(host) or (host, port) in self._base_addresses:
            self._has_warned = True
            sys.stderr.write(
                f"[sfa] warning: calls to {host} are not recorded, budgeted or replayed, because"
                f" {sys.executable} lacks sfa-logging. Install it there, or use sfa-log run"
                " --proxy\n"
            )


def _base_addresses(environment: Mapping[str, str]) -> list[tuple[str | None, int]]:
    """Return the host and port of each base URL that leads straight to a model."""
    if not _REDIRECTING_VARIABLES.isdisjoint(environment):
        return []
    addresses = []
    for name in _BASE_URL_VARIABLES:
        with suppress(ValueError):
            url = urlsplit(environment.get(name, ""))
            default_port = 443 if url.scheme == "https" else 80
            addresses.append((url.hostname, url.port or default_port))
    return addresses
