"""One way to send a request with each HTTP client that is captured, and through the proxy."""

import asyncio
import ssl
import urllib.request
from contextlib import ExitStack
from urllib.parse import urlsplit

import aiohttp
import httpx
import pytest
import requests

from sfa_logging._capture.proxy import routes
from sfa_logging._capture.proxy.server import Proxy


def _trusting_anyone():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def by_httpx(method, url, body, headers):
    response = httpx.request(method, url, content=body, headers=headers, verify=False)
    return response.status_code, response.content


def by_async_httpx(method, url, body, headers):
    async def send():
        async with httpx.AsyncClient(verify=False) as client:
            response = await client.request(method, url, content=body, headers=headers)
        return response.status_code, response.content

    return asyncio.run(send())


def by_urllib(method, url, body, headers):
    request = urllib.request.Request(url, body, headers, method=method)
    try:
        response = urllib.request.urlopen(request, context=_trusting_anyone())
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read()


def by_requests(method, url, body, headers):
    response = requests.request(method, url, data=body, headers=headers)
    return response.status_code, response.content


def by_aiohttp(method, url, body, headers):
    async def send():
        async with (
            aiohttp.ClientSession() as session,
            session.request(method, url, data=body, headers=headers, ssl=False) as response,
        ):
            return response.status, await response.read()

    return asyncio.run(send())


def by_proxy(method, url, body, headers):
    """The proxy runs in this process. The program's own request is hidden from capture."""
    place = urlsplit(url)
    origin = routes.origin_of(place)
    proxy = Proxy(routes.upstreams([f"UPSTREAM={origin}"], {}))
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        variables = proxy.variables()
        for name, value in variables.items():
            patch.setenv(name, value)
        stack.enter_context(proxy.serving())
        client = stack.enter_context(httpx.HTTPTransport(verify=False))
        proxied = variables["UPSTREAM"] + url.removeprefix(origin)
        response = client.handle_request(
            httpx.Request(method, proxied, content=body, headers=headers)
        )
        return response.status_code, response.read()


SENDERS = [by_httpx, by_async_httpx, by_urllib, by_requests, by_aiohttp, by_proxy]
every_client = pytest.mark.parametrize("send", SENDERS, ids=lambda send: send.__name__[3:])
