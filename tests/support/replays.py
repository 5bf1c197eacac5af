"""Calls that go straight to the seam of all clients, and records that were made long ago."""

import json
import re

from sfa_logging._capture.exchange import EXHAUSTED
from sfa_logging._capture.interception import intercept
from sfa_logging._llm.request import HttpRequest

DAY = 86_400
# For agents in subprocesses, which then start ten times sooner than with an SDK.
TALK = """
import json, os, urllib.request
def talk(messages):
    body = json.dumps({"model": "local", "messages": messages}).encode()
    try:
        reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    except urllib.error.HTTPError as error:
        raise SystemExit(json.load(error)["error"]["message"])
    return json.load(reply)["choices"][0]["message"]
def ask(text):
    return talk([{"role": "user", "content": text}])["content"]
"""


class RefusedError(Exception):
    pass


def begin(turns, model="local", address="127.0.0.1:1", **options):
    """Start a call. The result takes the server's reply, and returns the one that is given.

    A turn is a whole message, or the text of a user's and an assistant's in turn.
    """
    turns = [turns] if isinstance(turns, str) else turns
    messages = [
        turn
        if isinstance(turn, dict)
        else {"role": ("user", "assistant")[number % 2], "content": turn}
        for number, turn in enumerate(turns)
    ]
    body = json.dumps({"model": model, "messages": messages, **options}).encode()
    url = f"http://{address}/v1/chat/completions"  # Nothing here has a socket.
    interception = intercept(HttpRequest("POST", url, {}, body))
    exchange, playback = interception.exchange, interception.playback

    def end(reply, **more):
        message = {"role": "assistant", "content": reply, **more}
        choice = {"message": message, "finish_reason": "stop"}
        content = json.dumps({"choices": [choice]}).encode()
        content = b"".join(playback.chunks) if playback else content
        exchange.take_head(playback.status if playback else 200, {})
        exchange.take_chunk(content)
        exchange.end(EXHAUSTED)
        if playback and playback.refusal:
            raise RefusedError(playback.refusal)
        return json.loads(content)["choices"][0]["message"]["content"]

    return end


def ask(turns, reply="live", **options):
    return begin(turns, **options)(reply)


def age(sandbox, days):
    """Move the times of every journal back."""
    for path in sandbox.journals():
        earlier = re.sub(
            r'(?m)^({"v":\d+,"type":"[\w.]+","time":)([\d.]+)',
            lambda found: f"{found[1]}{float(found[2]) - days * DAY}",
            text := path.read_text(encoding="utf-8"),
        )
        assert earlier != text
        path.write_text(earlier, encoding="utf-8")
