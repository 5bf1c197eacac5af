"""A conversation for the soak run: ``talker.py TICKET MANNER``. It prints each answer."""

import json
import os
import sys
import urllib.request

ticket, manner = sys.argv[1:]
if manner == "both":  # The proxy and this process see each call.
    import sfa_logging

    sfa_logging.configure(agent="inner")
key = os.environ["SOAK_API_KEY"]
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
messages = []
for turn in range(6):
    messages.append({"role": "user", "content": f"{ticket} {turn} with {key}"})
    body = json.dumps({"model": "local", "messages": messages, "stream": turn % 2 == 1}).encode()
    request = urllib.request.Request(url, body, {"authorization": f"Bearer {key}"})
    with urllib.request.urlopen(request) as reply:
        if turn % 2:
            chunks = (json.loads(line[5:]) for line in reply if line.startswith(b"data: {"))
            answer = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
        else:
            answer = json.load(reply)["choices"][0]["message"]["content"]
    messages.append({"role": "assistant", "content": answer})
    print(answer.replace(key, "***"), flush=True)
sys.stdin.read()  # so that a kill is never too late
