import pytest

ASK = """
import asyncio, gc, httpx, os, weakref
gc.disable()
url, body = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"model": "local", "messages": []}
async def ask():
    async with httpx.AsyncClient() as client:
        return await client.post(url, json=body)
"""


@pytest.mark.parametrize("ask", ["httpx.post(url, json=body)", "asyncio.run(ask())"])
def test_an_answered_request_is_freed_without_the_collector(sandbox, server, ask):
    look = "request, took = weakref.ref(reply.request), reply.elapsed\ndel reply\n"
    code = f"{ASK}reply = {ask}\n{look}print(request(), took.total_seconds() > 0)"

    result = sandbox.run(code, env={"SFA_LOGGING_RECORD": "1"})

    assert result.stdout == "None True\n", result.stderr
