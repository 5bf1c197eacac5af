"""The coding agent of the demo. Its one tool is a shell, and it knows nothing of logging."""

import json
import os
import subprocess
import sys
import urllib.request


def ask(messages):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    body = json.dumps({"model": "demo", "messages": messages}).encode()
    with urllib.request.urlopen(url, body) as response:
        return json.load(response)["choices"][0]["message"]


messages = [{"role": "user", "content": sys.argv[1]}]
while True:
    reply = ask(messages)
    messages.append(reply)
    if not reply.get("tool_calls"):
        break
    for call in reply["tool_calls"]:
        command = json.loads(call["function"]["arguments"])["command"]
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        result = done.stdout + done.stderr
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
print(reply["content"])
