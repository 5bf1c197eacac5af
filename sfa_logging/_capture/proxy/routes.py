"""Which variables lead a program to the proxy, and where the proxy forwards each of them.

An entrance is the proxy's URL for one origin, such as ``http://127.0.0.1:4711/<secret>-00``.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from sfa_logging._llm.formats import WIRES

USUAL_VARIABLES = (
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
    "ANTHROPIC_BASE_URL",
    "GOOGLE_GEMINI_BASE_URL",
    "OLLAMA_HOST",
)
HOST = "127.0.0.1"
# A process that has taken a call itself says so, and the proxy only forwards it.
TAKEN_HEADER = "x-sfa-taken"
# For the processes below a proxy: a JSON object from each of its URLs to the origin behind it.
_ROUTES = "SFA_PROXY_ROUTES"


def upstreams(chosen: Sequence[str], env: Mapping[str, str]) -> dict[str, SplitResult]:
    """Return the base URL for each variable. A choice is ``NAME`` or ``NAME=URL``."""
    defaults = {wire.base_url_variable: wire.base_url for wire in WIRES.values()}
    if env.get("OPENAI_API_BASE") and not chosen:
        # LiteLLM prefers the other variable, which would take its calls and its key to OpenAI.
        del defaults["OPENAI_BASE_URL"]
    found = {}
    for choice in chosen or USUAL_VARIABLES:
        name, _, given = choice.partition("=")
        if not name:
            raise ValueError("--proxy-var needs the name of a variable")
        url = given or env.get(name, "").strip() or defaults.get(name)
        if url:
            found[name] = _parse_base_url(name, url)
        elif chosen:
            raise ValueError(f"{name} is not set; say where it leads: --proxy-var {name}=URL")
    return found


def _parse_base_url(name: str, url: str) -> SplitResult:
    with suppress(ValueError):
        if name == "OLLAMA_HOST":
            url = WIRES["ollama-chat"].complete_base_url(url)
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    raise ValueError(f"{name} is not an http or https URL; --proxy-var chooses other variables")


def origin_of(url: SplitResult) -> str:
    """Return a URL's scheme, host and port, without any user name or password."""
    _, _, host_and_port = url.netloc.rpartition("@")
    return f"{url.scheme}://{host_and_port}"


def path_at(origin: str, path: str) -> str:
    """Return the path to ask an origin for.

    Some clients expect Anthropic's base URL to end in ``/v1``, which the default does not.
    """
    if origin == WIRES["messages"].base_url and path.startswith("/messages"):
        return f"/v1{path}"
    return path


def redirected(url: SplitResult, entrance: str) -> str:
    """Return a base URL that leads through the proxy. A client finds its other parts as before."""
    user, at, _ = url.netloc.rpartition("@")
    proxy = urlsplit(entrance)
    netloc = user + at + proxy.netloc
    return url._replace(scheme=proxy.scheme, netloc=netloc, path=proxy.path + url.path).geturl()


def announcement(origins: Mapping[str, str]) -> dict[str, str]:
    """Return the variable that tells processes the origin behind each entrance of a proxy."""
    return {_ROUTES: json.dumps({**announced(), **origins})}


def announced() -> dict[str, str]:
    """Return the origin behind each entrance of the proxies above this process."""
    with suppress(KeyError, ValueError, AttributeError):
        return {key: str(value) for key, value in json.loads(os.environ[_ROUTES]).items()}
    return {}


def behind_proxy(url: str) -> str | None:
    """Return where a URL leads in the end, if it is that of a proxy above this process."""
    if HOST not in url or _ROUTES not in os.environ:
        return None
    direct = url
    for entrance, origin in reversed(announced().items()):  # One proxy may lead to an earlier one.
        _, is_found, rest = direct.partition(entrance.removeprefix("http://"))
        if is_found:
            direct = origin + rest
    if direct == url:
        return None
    return direct
