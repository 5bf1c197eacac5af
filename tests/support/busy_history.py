"""A log as a user has it after some days: many agents' lines, and a few runs recorded in depth."""

import os
import subprocess
import sys
import time

from tests.support.projects import GIT_IDENTITY, git
from tests.support.prompt_caches import CACHE_PRICES
from tests.support.records import NOON, append, record
from tests.support.sandbox import ROOT, Sandbox

HOUR = 3600
AGENTS = ["backup", "deploy", "digest", "indexer", "linter", "mailer", "reviewer", "scraper"]
AGENTS += ["translator"]
CODE = 'def total(prices):\n    """Add them up."""\n    return sum(prices)\n'
HEBREW = "\u202b\u05e9\u05dc\u05d5\u05dd \u2066app.py\u2069!\u202c"

# A coding agent of 30 turns. With the argument "clock", its system prompt has the time from
# call 12 on, which breaks the prompt cache. Its tests fail from call 17 on.
CODER = f"""
import datetime, json, subprocess, sys
from pathlib import Path
import httpx
from tests.support.llm_server import LlmServer
from tests.support.prompt_caches import RULES, CachedChat, source_file
run.set_input("Fix the invoice totals")
with LlmServer() as server:
    chat = CachedChat("anthropic", server, "Fix the invoice totals")
    for turn in range(1, 31):
        if "clock" in sys.argv and turn >= 12:
            chat.system = f"It is {{datetime.datetime.now()}}. {{RULES}}"
        if turn == 3:
            chat.use("write_file", "written", path="billing/total.py", text={CODE!r})
            Path("billing").mkdir(exist_ok=True)
            Path("billing/total.py").write_text({CODE!r})
        elif turn == 5:
            found = {{"city": "Zürich", "home": r"C:\\Users\\ann", "said": 'a "fair" price'}}
            chat.use("lookup", json.dumps(found), customer=7)
        elif turn in (8, 16):
            chat.use("bash", "", command=f"sed -i 's/line {{turn}}$/mended {{turn}}/' app.py")
            app = Path("app.py")
            app.write_text(app.read_text().replace(f"line {{turn}}\\n", f"mended {{turn}}\\n"))
        elif turn == 9:
            chat.use("bash", "", command="rm notes.md")
            Path("notes.md").unlink()
        elif turn in (10, 17, 22, 28):
            result = "12 passed\\nProcess exited with code 0"
            if turn >= 17:
                result = "FAILED test_total.py: a kestrel\\nProcess exited with code 1"
            chat.use("bash", result, command="pytest")
        elif turn == 14:
            chat.use("read_file", source_file(turn, 9000), path="vendor.py")
        else:
            chat.use("read_file", source_file(turn), path=f"step{{turn}}.py")
    chat.use("submit", "", summary="All done")
    upload = {{"file": ("memo.mp3", b"\\xff\\xfb" * 600)}}
    httpx.post(server.url + "/v1/files", files=upload, trust_env=False)
subprocess.run([sys.executable, sys.argv[1]], env=run.child_env())
run.set_output("All done")
"""
# It has two conversations, a call whose figures are estimated, and awkward texts.
CHECKER = f"""
import httpx
from tests.support.llm_server import LlmServer, Reply
from tests.support.prompt_caches import CachedChat, source_file
with LlmServer() as server:
    chats = [CachedChat("openai", server, task) for task in ("Review the change", "Find callers")]
    for turn in range(4):
        chats[turn % 2].use("grep", source_file(turn, 24), pattern=f"total{{turn}}")
    body = b'{{"choices": [{{"message": {{"role": "assistant", "content": "Looks right"}}}}]}}'
    server.script(Reply(body=body, headers={{"content-type": "application/json"}}))
    request = {{"model": "unstated", "messages": [{{"role": "user", "content": "Sum it up"}}]}}
    request["logit_bias"] = {{"50256": -100, "13": 5}}
    httpx.post(server.url + "/v1/chat/completions", json=request, trust_env=False)
with run.tool("colours") as tool:
    tool.set_output("3 \\x1b[31mfailed\\x1b[0m quickly")
with run.tool("greet") as tool:
    tool.set_output({HEBREW!r})
with run.tool("parse"):
    raise ValueError("no total in " + "a very long line " * 20)
"""
KILLED = """
import os
with run.llm("gpt-test", "Go on") as call:
    call.set_output("Very well", input_tokens=900, output_tokens=20, cost=0.54)
with run.tool("wait"):
    os.kill(os.getpid(), 9)
"""


def make_busy_history(root):
    """Return a sandbox whose log has the sessions `steady`, `clock` and `hung`, and many lines."""
    sandbox = Sandbox(root)
    project = root / "project"
    project.mkdir()
    (project / "app.py").write_text("".join(f"line {number}\n" for number in range(1, 21)))
    (project / "notes.md").write_text("# Notes\n")
    git(project, "init", "--quiet")
    git(project, "add", "--all")
    git(project, "commit", "--quiet", "--message", "Start")

    scripts = {"coder": CODER, "checker": CHECKER, "waiter": KILLED}
    coder, checker, waiter = (sandbox.agent(code, f"{name}.py") for name, code in scripts.items())
    env = {"PATH": os.environ["PATH"], "HOME": str(root), "PYTHONPATH": str(ROOT), **sandbox.env}
    env.update(CACHE_PRICES, **GIT_IDENTITY, SFA_LOGGING_RECORD="1")
    commands = {"steady": [coder, checker], "clock": [coder, checker, "clock"], "hung": [waiter]}
    append(sandbox.log, *_older_lines(), b"not a line\n")
    for session, command in commands.items():
        git(project, "checkout", "--quiet", ".")
        git(project, "clean", "--quiet", "-fd")
        session_env = {**env, "SFA_SESSION_ID": session}
        done = subprocess.run(
            [sys.executable, *command], cwd=project, env=session_env, capture_output=True, text=True
        )
        assert done.returncode == (-9 if session == "hung" else 0), done.stderr
    return sandbox


def _older_lines():
    """Yield 180 runs of the last 40 hours. The scraper has begun to fail."""
    start = time.time() - NOON - 40 * HOUR
    for number in range(180):
        agent = AGENTS[number % len(AGENTS)]
        began = start + number * 790
        has_failed = number % 31 == 0 or (agent == "scraper" and number > 120)
        usage = {"inputTokens": 900 * number, "outputTokens": 40, "costUsd": number / 700}
        yield record(
            agent,
            began,
            began + 1 + number % 13,
            exitCode=int(has_failed),
            inputSummary=f"{agent} --batch {number}",
            outputSummary="TimeoutError: no answer in 30 s" if has_failed else f"{number} items",
            sessionId=f"batch-{number}",
            meta=usage if number % 3 else {},
        )
