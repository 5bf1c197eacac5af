"""Recording calls to any URL, which a mock in the test's own process answers."""

import json

import httpx

from tests.support.llm_calls import recording

HELLO = [{"role": "user", "content": "Hello"}]


def post(url, request, reply, *, headers=None, status=200):
    """Send a request, which gets this reply: bytes, or a value as JSON."""
    if not isinstance(reply, bytes):
        reply = json.dumps(reply).encode()

    def answer(_):
        return httpx.Response(status, headers=headers, stream=httpx.ByteStream(reply))

    with httpx.Client(transport=httpx.MockTransport(answer)) as mocked:
        return mocked.post(url, json=request)


def recorded_call(sandbox, *arguments, **options):
    """Record a run that has only this `post`, and return its call."""
    with recording(sandbox) as recorded:
        post(*arguments, **options)
    (call,) = recorded.calls
    return call
