"""How the program would reach a server without us: through which proxy, and trusting whom."""

from __future__ import annotations

import importlib
import ipaddress
import os
import ssl
import urllib.request
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from sfa_logging._llm.hosts import names_loopback

_PROXY_SCHEMES = ("http", "https", "all")
# A program that trusts a further authority says so in one of these. OpenSSL reads SSL_CERT_FILE.
_AUTHORITY_VARIABLES = (
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
)


def users_proxy(origin: str) -> str | None:
    """Return the URL of the user's own proxy for an origin. `ValueError` if we cannot use it.

    aiohttp can read these variables itself, but would then add credentials from `.netrc`.
    """
    server = urlsplit(origin)
    proxies = urllib.request.getproxies()
    url = proxies.get(server.scheme) or proxies.get("all")
    if not url or _is_exempt(server, proxies.get("no", "")):
        return None
    if "://" not in url:
        url = f"http://{url}"
    scheme, _, _ = url.partition(":")
    if scheme not in ("http", "https"):
        raise ValueError(f"--proxy cannot forward through a {scheme} proxy")
    if server.scheme == "http" and names_loopback(origin):
        return None  # It is a local model, which a proxy on another machine could not reach.
    return url


def _is_exempt(server: SplitResult, no_proxy: str) -> bool:
    """Tell whether the system's settings or `no_proxy`, in any client's dialect, name a server."""
    if urllib.request.proxy_bypass(server.netloc):
        return True
    entries = no_proxy.lower().replace(",", " ").split()
    return any(_names_server(entry, server) for entry in entries)


def _names_server(entry: str, server: SplitResult) -> bool:
    """Match an entry of `no_proxy`: ``*``, an address, a network, or a domain with any port."""
    host = server.hostname or ""
    if entry == "*":
        return True
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    try:
        named = urlsplit("//" + entry.rpartition("://")[2].lstrip("*."))
        named_port = named.port
    except ValueError:
        return False
    default_port = 443 if server.scheme == "https" else 80
    if named_port not in (None, server.port or default_port):
        return False
    return host == named.hostname or host.endswith(f".{named.hostname}")


def variables_to_reach(host: str) -> dict[str, str]:
    """Return the variables with which a program reaches a host without the user's own proxy."""
    proxies = urllib.request.getproxies()
    schemes = [scheme for scheme in _PROXY_SCHEMES if scheme in proxies]
    if not schemes:
        return {}

    variables = {}
    exempt_hosts = [host]
    if not urllib.request.getproxies_environment():
        # The proxy is the system's, which Python ignores once `no_proxy` is set. So name it too.
        variables = {f"{scheme}_proxy": proxies[scheme] for scheme in schemes}
        exempt_hosts += _hosts_that_macos_exempts()

    for name, other_name in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
        given = os.environ.get(name) or os.environ.get(other_name)
        if given == "*":
            variables[name] = given
        elif given:
            variables[name] = ",".join([given, *exempt_hosts])
        else:
            variables[name] = ",".join(exempt_hosts)
    return variables


def _hosts_that_macos_exempts() -> list[str]:
    try:
        system_settings = importlib.import_module("_scproxy")._get_proxy_settings()
    except ImportError:
        return []
    patterns = system_settings.get("exceptions", ())
    return [pattern.removeprefix("*") for pattern in patterns if pattern and "/" not in pattern]


def tls_context() -> ssl.SSLContext:
    """Return a context that accepts the certificates which the program would."""
    context = ssl.create_default_context()
    # From 3.13, Python rejects authorities that lack some extensions, as many companies' do.
    # Node, Go and curl accept them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for name in _AUTHORITY_VARIABLES:
        file = os.environ.get(name)
        if file:
            with suppress(OSError):  # Node only warns of a file that it cannot read.
                context.load_verify_locations(file)
    return context
