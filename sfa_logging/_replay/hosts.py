"""Telling whether a request in no format that we know still goes to a model's API."""

from __future__ import annotations

import os
from collections.abc import Iterable
from urllib.parse import urlsplit

from sfa_logging._llm.formats import WIRES
from sfa_logging._llm.hosts import is_provider
from sfa_logging._llm.request import HttpRequest, is_for_a_model
from sfa_logging._masking.text import is_secret_key
from sfa_logging._replay.source import api_root


def uses_a_model_api(request: HttpRequest, recorded_roots: Iterable[str]) -> bool:
    """Judge by the known providers, the base-URL variables, and the APIs that the record used."""
    url = urlsplit(request.url)
    if is_for_a_model(request) or is_provider(request.url):
        return True
    if _is_public_page(request):
        return False
    address = url.netloc.rpartition("@")[2].lower() + url.path
    return address.startswith((*recorded_roots, *_roots_in_variables()))


def _is_public_page(request: HttpRequest) -> bool:
    """Tell whether a request is a plain GET without credentials.

    A model's server may also have pages that anybody can read.
    """
    has_credentials = any(is_secret_key(name) for name in request.headers)
    return request.method == "GET" and "upgrade" not in request.headers and not has_credentials


def _roots_in_variables() -> list[str]:
    """Return the roots of the APIs that variables such as `OPENAI_BASE_URL` name.

    A base URL without a path is left out, since its server may have other services.
    """
    roots = []
    for wire in WIRES.values():
        base_url = os.environ.get(wire.base_url_variable, "")
        if urlsplit(base_url).path.strip("/"):
            roots.append(api_root(f"{base_url}/"))
    return roots
