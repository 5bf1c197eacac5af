"""A server on this machine that plays the model for the agents in the demos."""

import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Model(BaseHTTPRequestHandler):
    """Asks for one check in each turn, in the folder that the prompt names."""

    turns = 30
    calls = 0
    slip_at = None  # In this turn it names a folder that is not there.
    kill_at = None  # In this one it kills `agent`.
    agent = None

    def do_POST(self):
        messages = self.read_messages()
        turn = len(messages) // 2 + 1
        Model.calls += 1
        if turn == Model.kill_at:
            Model.agent.kill()
            return
        reply = {"role": "assistant", "content": "All checks are done."}
        if turn < Model.turns:
            folder = re.search(r"Work in (.+)\.$", messages[0]["content"])[1]
            if turn == Model.slip_at:
                folder = os.path.join(folder, "checks")
            arguments = json.dumps({"path": os.path.join(folder, f"check{turn}.txt")})
            call = {"id": f"call{turn}", "function": {"name": "check", "arguments": arguments}}
            reply = {"role": "assistant", "tool_calls": [{"type": "function", **call}]}
        self.send_reply(reply, turn)

    def read_messages(self):
        return json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]

    def send_reply(self, reply, turn):
        choice = {"message": reply, "finish_reason": "stop"}
        usage = {"prompt_tokens": 50 * turn, "completion_tokens": 20}
        body = json.dumps({"choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class ScriptedModel(Model):
    """Gives `replies` in turn. Each is what it says, and a command for the shell or None."""

    replies = ()

    def do_POST(self):
        turn = len(self.read_messages()) // 2 + 1
        words, command = self.replies[turn - 1]
        reply = {"role": "assistant", "content": words}
        if command:
            function = {"name": "shell", "arguments": json.dumps({"command": command})}
            reply["tool_calls"] = [{"type": "function", "id": f"call{turn}", "function": function}]
        self.send_reply(reply, turn)


@contextmanager
def serving(model=Model):
    """Answer the programs that are started within the block."""
    with ThreadingHTTPServer(("127.0.0.1", 0), model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        os.environ.update(OPENAI_BASE_URL=url, no_proxy="127.0.0.1")
        yield
        server.shutdown()
