"""How the program would reach a server without us: through which proxy, and trusting whom."""

from __future__ import annotations

import os
import ssl
from contextlib import suppress
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

# A program that trusts a further authority says so in one of these. OpenSSL reads SSL_CERT_FILE.
_AUTHORITY_VARIABLES = ("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")


def users_proxy(origin: str) -> str | None:
    """Return the URL of the user's own proxy for an origin. `ValueError` if we cannot use it.

    aiohttp can read these variables itself, but would then add credentials from `.netrc`.
    """
    place = urlsplit(origin)
    proxies = getproxies()
    url = proxies.get(place.scheme) or proxies.get("all")
    if not url or proxy_bypass(place.netloc):
        return None
    if "://" not in url:
        return f"http://{url}"
    scheme, _, _ = url.partition(":")
    if scheme not in ("http", "https"):
        raise ValueError(f"--proxy cannot forward through a {scheme} proxy")
    return url


def variables_to_reach(host: str) -> dict[str, str]:
    """Return the variables with which a program reaches a host without the user's own proxy."""
    if not getproxies().keys() & {"http", "https", "all"}:
        return {}
    variables = {}
    for name, other_name in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
        hosts = os.environ.get(name) or os.environ.get(other_name)
        if hosts == "*":
            variables[name] = hosts
        elif hosts:
            variables[name] = f"{hosts},{host}"
        else:
            variables[name] = host
    return variables


def tls_context() -> ssl.SSLContext | bool:
    """Return a context that also trusts the program's authorities; True for aiohttp's default."""
    files = [os.environ[name] for name in _AUTHORITY_VARIABLES if os.environ.get(name)]
    if not files:
        return True
    context = ssl.create_default_context()
    for file in files:
        with suppress(OSError):  # Node only warns of a file that it cannot read.
            context.load_verify_locations(file)
    return context
