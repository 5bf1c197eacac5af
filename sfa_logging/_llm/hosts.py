"""Telling by its URL whether a request goes to a model's API, and whether it may run a model."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from urllib.parse import SplitResult, urlsplit

from sfa_logging._llm.credential_endpoints import is_credential_endpoint
from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.provider_hosts import is_provider_host
from sfa_logging._llm.request import HttpRequest, LlmRequest

# These providers also have a web site on the same host.
_PROVIDER_BASE_URLS = ("https://openrouter.ai/api", "https://chatgpt.com/backend-api/codex")
_FURTHER_VARIABLES = ("OPENAI_API_BASE", "ANTHROPIC_API_BASE", "AZURE_OPENAI_ENDPOINT")
_SDK_USER_AGENT = r"(Async)?(Azure)?(OpenAI|Anthropic)\w*/|ollama-\w+/|google-genai-sdk/"
# Where an API begins on a server whose base URL has no path.
_API_PATH = r"/(upload/)?(v\d\w*|api|model|openai)[/:]"
_VERSIONED_PATH = r".*?/v\d\w*(?=/)"
_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}

TOKEN_COUNT_PATH = (
    r"/(count[_-]tokens|input_tokens|token_counter|estimate-token-count)$"
    r"|/(detokenize|tokenize|tokenize-text|tokenizer|tokenization)$|:(count|compute)Tokens$"
)
TELEMETRY_PATH = r"/(traces/ingest|event_logging|metrics)(/|$)"
# The endpoints that are known to run no model. A POST to any other may.
_PATHS_WITHOUT_A_MODEL = (
    TOKEN_COUNT_PATH,
    TELEMETRY_PATH,
    r"/(files|uploads|conversations|vector_stores|containers|skills|assistants)(/|:|$)",
    r"/(cachedContents|fileSearchStores|organizations?)(/|:|$)",
    r"/threads(/[^/]+/messages)?$",
    r"[/:](cancel|moderations|loadCodeAssist|onboardUser)$",
    r"/api/(show|pull|push|copy|create|blobs/.*)$",  # Ollama's own files
)
_CREDENTIAL_PATH = r"/oauth2?/|/token$|/client_secrets$|/auth_tokens$"


def is_provider(url: str) -> bool:
    """Tell whether a URL is within the API of a well-known provider of models."""
    if is_provider_host(urlsplit(url).hostname or ""):
        return True
    return any(is_under(url, base_url) for base_url in _PROVIDER_BASE_URLS)


def names_loopback(url: str) -> bool:
    """Tell whether a URL leads to this machine. No name is looked up, since that may change."""
    host = (urlsplit(url).hostname or "").removesuffix(".")
    if host == "localhost" or host.endswith(".localhost"):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def is_sent_by_an_sdk(request: HttpRequest) -> bool:
    """Tell whether a provider's SDK sent a request, which it does only to a model's API."""
    return bool(re.match(_SDK_USER_AGENT, request.headers.get("user-agent", "")))


def base_urls_in_variables(environment: Mapping[str, str] = os.environ) -> list[str]:
    """Return where variables such as ``OPENAI_BASE_URL`` lead."""
    base_urls = [environment.get(name, "").strip() for name in _FURTHER_VARIABLES]
    for wire in WIRES.values():
        value = environment.get(wire.base_url_variable, "").strip()
        if value:
            base_urls.append(wire.complete_base_url(value))
    return [url for url in dict.fromkeys(base_urls) if url]


def base_url_of(call: LlmRequest) -> str:
    """Return the base URL that a client was probably given, to make this call."""
    versioned = up_to_version(call.url)
    if versioned:
        return versioned
    url = urlsplit(call.url)
    endpoint = getattr(call.wire, "path", "")  # Bedrock's have none, since they name the model.
    if endpoint and url.path.endswith(endpoint):
        path = url.path.removesuffix(endpoint)
    else:
        path, _, _ = url.path.rpartition("/")
    return url._replace(path=path, query="").geturl()


def up_to_version(url: str) -> str | None:
    """Return a URL as far as its API's version, such as ``/v1``, if its path has one."""
    parts = urlsplit(url)
    versioned = re.match(_VERSIONED_PATH, parts.path)
    if versioned is None:
        return None
    return parts._replace(path=versioned[0], query="").geturl()


def is_under(url: str, base_url: str) -> bool:
    """Tell whether a URL is within an API. The same server may have other services beside it."""
    try:
        target = urlsplit(url)
        base = urlsplit(base_url)
        if target.hostname != base.hostname or _port_of(target) != _port_of(base):
            return False
    except ValueError:
        return False
    base_path = base.path.rstrip("/")
    if base_path:
        return f"{target.path}/".startswith(f"{base_path}/")
    return bool(re.match(_API_PATH, target.path))


def entry_naming(url: str, entries: Iterable[str]) -> str | None:
    """Return the entry of ``captureHosts`` that names a URL.

    An entry is a host, perhaps with wildcards, a scheme, a port or a path: ``*.shop.com:8443/v2``.
    """
    target = urlsplit(url)
    for entry in entries:
        try:
            named = urlsplit("//" + entry.rpartition("://")[2])
            is_other_port = named.port is not None and named.port != _port_of(target)
        except ValueError:
            continue
        if is_other_port or not fnmatchcase(target.hostname or "", named.hostname or ""):
            continue
        if f"{target.path}/".startswith(f"{named.path.rstrip('/')}/"):
            return entry
    return None


def _port_of(url: SplitResult) -> int | None:
    return url.port or _DEFAULT_PORTS.get(url.scheme)


def may_run_a_model(request: HttpRequest) -> bool:
    """Tell whether a request to a model's API, in no format that we know, may run a model."""
    if request.method != "POST":
        return False
    path = request.path.rstrip("/")
    if urlsplit(request.url).hostname == "api.mistral.ai" and "/conversations" in path:
        return True  # OpenAI's only store messages, but Mistral's answer them.
    return not any(re.search(pattern, path) for pattern in _PATHS_WITHOUT_A_MODEL)


def asks_for_credentials(request: HttpRequest) -> bool:
    """Tell whether the answer to a request is likely to be a key, which is never stored."""
    return bool(re.search(_CREDENTIAL_PATH, request.path)) or is_credential_endpoint(request.url)
