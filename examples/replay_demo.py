"""Replay, resume and fork an agent, with no key and no network: python replay_demo.py

A stand-in for a model runs on this machine and counts the calls that it would charge for. The
agent, `replay_agent.py`, is copied to a temporary folder, with a log of its own.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TURNS = 30


class Model(BaseHTTPRequestHandler):
    """Asks for one check in each turn, in the folder that the prompt names."""

    calls = 0
    kill_at = None
    agent = None

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        turn = len(messages) // 2 + 1
        Model.calls += 1
        if turn == Model.kill_at:
            Model.agent.kill()
            return
        reply = {"role": "assistant", "content": "All checks are done."}
        if turn < TURNS:
            folder = re.search(r"Work in (.+)\.$", messages[0]["content"])[1]
            arguments = json.dumps({"path": os.path.join(folder, f"check{turn}.txt")})
            call = {"id": f"call{turn}", "function": {"name": "check", "arguments": arguments}}
            reply = {"role": "assistant", "tool_calls": [{"type": "function", **call}]}
        body = json.dumps({"choices": [{"message": reply, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *details):
        pass


def step(title, *arguments, kill_at=None):
    print(f"\n# {title}\n$ sfa-log {' '.join(arguments)}", flush=True)
    Model.calls, Model.kill_at = 0, kill_at
    command = [sys.executable, "-m", "sfa_logging", *arguments]
    Model.agent = subprocess.Popen(command, stderr=subprocess.STDOUT)
    Model.agent.wait()
    print(f"Calls to the model: {Model.calls}", flush=True)


def main(folder):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ.update(
        OPENAI_BASE_URL=f"http://127.0.0.1:{server.server_port}/v1",
        SFA_LOG_FILE=str(folder / "log" / "executions.jsonl"),
        SFA_LOGGING_RECORD="1",
        TMPDIR=str(folder),
        no_proxy="127.0.0.1",
    )
    agent = Path(shutil.copy(Path(__file__).with_name("replay_agent.py"), folder / "agent.py"))

    step("The agent is killed during call 20 of 30.", "python", str(agent), kill_at=20)
    step("Resume: only the last 11 calls are paid for.", "replay", "last", "--live")
    step("Replay the resumed run offline, in a new temporary folder.", "replay", "last")
    agent.write_text(agent.read_text().replace("STRICT_FROM = 100", "STRICT_FROM = 11"))
    step("Fork: a change in the tool first matters at call 12.", "replay", "last", "--live")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
