"""The agent of the replay demos. It knows nothing of logging, and no two of its runs are alike:
its prompt has the date and a temporary folder, and its tool says how long it took.
"""

import json
import os
import tempfile
import time
import urllib.request
from pathlib import Path

STRICT_FROM = 100


def check(path, number):
    started = time.perf_counter()
    Path(path).write_text("checked")
    verdict = "1 failed" if number >= STRICT_FROM else "3 passed"
    return f"{path}: {verdict} in {time.perf_counter() - started:.6f}s"


def ask(messages):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    body = json.dumps({"model": "demo", "messages": messages}).encode()
    with urllib.request.urlopen(url, body) as reply:
        return json.load(reply)["choices"][0]["message"]


with tempfile.TemporaryDirectory() as folder:
    messages = [{"role": "user", "content": f"It is {time.ctime()}. Work in {folder}."}]
    while calls := (reply := ask(messages)).get("tool_calls"):
        result = check(
            **json.loads(calls[0]["function"]["arguments"]), number=len(messages) // 2 + 1
        )
        messages += reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": result}
    print(reply["content"], f"({len(os.listdir(folder))} files in {folder})")
