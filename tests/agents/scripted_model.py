"""A model that fixes one small project, whichever agent asks. It goes by the request alone."""

import json
import re

from tests.support.llm_server import LlmServer, Reply, Responses, _Handler, encode_event

TASK = "Make the tests of the calculator pass, and commit."
SUBTASK = "Review the latest commit."
TESTS = "python3 -B -m unittest"
PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "import unittest, calc\n\n\nclass Test(unittest.TestCase):\n"
    "    def test_add(self):\n        self.assertEqual(calc.add(2, 3), 5)\n",
    ".gitignore": "__pycache__/\n.aider*\n",
}


def last_number(label, text):
    return max(map(int, re.findall(rf"{label} (\d+)\.", text)), default=0)


def with_namespaces(reply, request, number):
    """Return a Responses stream whose tools are in namespaces, and may take plain text."""
    body = Responses.body(reply, request, number)
    for item in body["output"]:
        if item["type"] == "function_call":
            item["namespace"], item["name"] = item["name"].split(".")
            if isinstance(json.loads(item["arguments"]), str):
                item.update(type="custom_tool_call", input=json.loads(item.pop("arguments")))
    events = [("response.created", {"response": {**body, "output": [], "usage": None}})]
    for index, item in enumerate(body["output"]):
        events.append(("response.output_item.done", {"output_index": index, "item": item}))
    events.append(("response.completed", {"response": body}))
    stream = b"".join(encode_event(name, {"type": name, **fields}) for name, fields in events)
    return Reply(body=stream, headers={"content-type": "text/event-stream"})


class _HandlerWithoutWebSockets(_Handler):
    def do_GET(self):
        if "upgrade" in self.headers:
            self._send(Reply(status=426), b"{}")
        else:
            super().do_GET()


class ScriptedModel(LlmServer):
    """If `hangs_at` is a number, that request is never answered."""

    def __init__(self, agent):
        super().__init__()
        self._server.RequestHandlerClass = _HandlerWithoutWebSockets
        self.agent = agent
        self.folder = None
        self.hangs_at = None
        self.subagent_calls = 0

    def next_reply(self, received):
        _, number = super().next_reply(received)
        if number == self.hangs_at:
            return Reply(after=0), number
        text = json.dumps(received.body)
        if self.agent.name == "aider":
            return self._edit_block(text), number
        if '"tools": [{' not in text:
            reply = Reply("Fix the calculator")  # a title, or the like
        elif TASK in text:
            reply = self._step(text)
        else:
            self.subagent_calls += 1
            reply = self._subagents_step(text)
        if self.agent.name == "codex":
            reply = with_namespaces(reply, received.body, number)
        return reply, number

    def _step(self, text):
        agent = self.agent
        calc = f"{self.folder}/calc.py"
        commits = re.findall(r"\[main ([0-9a-f]{7})\]", text) or ["HEAD"]
        steps = [
            [agent.shell("ls -la; git status --short; git log --oneline")],
            [agent.read(calc)],
            [agent.shell(TESTS)],
            [agent.edit(calc, "a - b", "a + b")],
            [agent.shell(TESTS)],
            [agent.shell("git commit -am 'Fix add'")],
            [agent.shell(f"git show --stat {commits[0]}")],
            [agent.write(f"{self.folder}/NOTES.md", "Adding works.\n")],
            [agent.shell("pwd; date; ls -l calc.py"), agent.shell("git log --oneline")],
            [agent.shell("git add NOTES.md && git commit -m 'Add notes'")],
        ]
        if agent.delegate:
            steps.append(agent.delegate(SUBTASK))
        steps.append([agent.shell("git log -2")])
        done = last_number("Step", text)
        if done >= len(steps):
            return Reply("All done.", agent.finish())
        return Reply(f"Step {done + 1}.", steps[done])

    def _subagents_step(self, text):
        done = last_number("Check", text)
        if done < 2:
            command = ["git log -1", TESTS][done]
            return Reply(f"Check {done + 1}.", [self.agent.shell(command)])
        if '"complete_task"' in text:
            return Reply("Check 3.", [("complete_task", {"result": {"response": "It is fine."}})])
        return Reply("It is fine.")

    def _edit_block(self, text):
        if "commit message" in text[:600]:
            return Reply("fix: Work on the calculator")
        step = last_number("Step", text) + 1
        old, new = "    return a - b\n", "    return a + b\n"
        if step > 1:
            old, new = "", f"PART_{step} = {step}\n"
        block = f"calc.py\n```python\n<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n```\n"
        return Reply(f"Step {step}.\n\n{block}")
