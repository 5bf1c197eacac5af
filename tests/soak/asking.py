"""How the soak run's agents ask the model."""

import json
import os
import urllib.request

KEY = os.environ["SOAK_API_KEY"]


def ask(messages, ticket, turn):
    """Add a question and its answer to the messages, and print the answer. Odd turns stream."""
    messages.append({"role": "user", "content": f"{ticket} {turn} with {KEY}"})
    is_stream = turn % 2 == 1
    body = json.dumps({"model": "local", "messages": messages, "stream": is_stream}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    headers = {"authorization": f"Bearer {KEY}", "x-session": os.environ["SFA_SESSION_ID"]}
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
        if is_stream:
            chunks = (json.loads(line[5:]) for line in reply if line.startswith(b"data: {"))
            answer = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
        else:
            answer = json.load(reply)["choices"][0]["message"]["content"]
    messages.append({"role": "assistant", "content": answer})
    # In one write, since workers share stdout.
    os.write(1, f"{answer.replace(KEY, '***')}\n".encode())
