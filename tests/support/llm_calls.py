"""Calling the real SDKs in the test's own process, since importing them takes seconds."""

import os
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

import sfa_logging
from sfa_logging._journal.finder import RunFinder
from sfa_logging._program import Program
from sfa_logging.testing import capture_runs
from tests.support.llm_server import ANTHROPIC_KEY, OPENAI_KEY, LlmServer

APIS = ("chat", "responses", "messages")
MODELS = {"chat": "gpt-4o", "responses": "gpt-4o", "messages": "claude-haiku-4-5"}
# For agents in subprocesses. It sends what the SDK would, and starts ten times sooner.
ASK = """
import httpx, os
def ask(text, **more):
    body = {"model": "local", "messages": [{"role": "user", "content": text}], **more}
    reply = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body, verify=False)
    return reply.json()["choices"][0]["message"]["content"] if reply.is_success else reply.text
"""
FREE = {"SFA_LOGGING_PRICES": '{"local": {"input": 0, "output": 0}}'}


@pytest.fixture
def server(sandbox):
    with LlmServer() as running:
        sandbox.env.update(running.env, **FREE)
        yield running


@contextmanager
def recording(sandbox, env=None, **options):
    """Treat the block as an agent's process. Afterwards the result's `run` is its record."""
    result = SimpleNamespace(run=None, calls=[])
    with capture_runs():
        Program.get().line_handlers = ()
        os.environ.update(env or {}, SFA_LOG_FILE=str(sandbox.log))
        sfa_logging.configure(**{"record": True, **options})
        run_id = sfa_logging.current_run().run_id
        yield result
    with suppress(FileNotFoundError):
        result.run = RunFinder(str(sandbox.log)).load(run_id)
        result.calls = result.run.calls


def with_events(sandbox):
    """The options for session folders that keep each stream's events."""
    return {"session_dir": sandbox.root / "sessions", "capture_events": True, "level": "TRACE"}


def replaying(sandbox, recorded, **options):
    return recording(sandbox, {"SFA_REPLAY": recorded.run.run_id}, **options)


def client(api, server, *, is_async=False, **options):
    import anthropic
    import openai

    if api == "messages":
        kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return kind(**{"base_url": server.url, "api_key": ANTHROPIC_KEY, **options})
    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    return kind(**{"base_url": f"{server.url}/v1", "api_key": OPENAI_KEY, **options})


def create(api, sdk, text="Hello", **options):
    """Make one call. With an async client, the result is to be awaited."""
    options = {"model": MODELS[api], **options}
    if api == "responses":
        return sdk.responses.create(input=text, **options)
    messages = [{"role": "user", "content": text}]
    if api == "messages":
        return sdk.messages.create(messages=messages, max_tokens=100, **options)
    if options.get("stream"):
        options.setdefault("stream_options", {"include_usage": True})
    return sdk.chat.completions.create(messages=messages, **options)


def call(api, server, text="Hello", *, retries=0, **options):
    """Make one call to its end, and return what the SDK gave as plain values."""
    with client(api, server, max_retries=retries) as sdk:
        result = create(api, sdk, text, **options)
        return [part.to_dict() for part in (result if options.get("stream") else [result])]


async def call_async(api, server, text="Hello", **options):
    async with client(api, server, is_async=True, max_retries=0) as sdk:
        result = await create(api, sdk, text, **options)
        if options.get("stream"):
            return [part.to_dict() async for part in result]
        return [result.to_dict()]
