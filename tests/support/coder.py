"""A coding agent that knows nothing of this package: a date in its prompt, and real tools."""

from tests.support.llm_server import Reply

CODER = """
import datetime, httpx, json, os, subprocess, sys, tempfile, time
folder = tempfile.mkdtemp()
def write_file(path, text):
    with open(os.path.join(folder, path), "w") as file:
        return f"wrote {file.write(text)} bytes to {file.name}"
def run_python(code):
    began = time.time()
    done = subprocess.run([sys.executable, "-S", "-c", code], cwd=folder, capture_output=True)
    return f"{done.stdout.decode()}finished in {time.time() - began:.4f}s"
def delegate(task):
    return subprocess.check_output([sys.executable, __file__, task], text=True)
def crash():
    os.kill(os.getpid(), 9)
def wait(path):
    while not os.path.exists(path):
        time.sleep(0.02)
    return "there"
manner = os.environ.get("MANNER", "a careful")
messages = [
    {"role": "system", "content": f"You are {manner} coder. It is {datetime.datetime.now()}."},
    {"role": "user", "content": sys.argv[1]},
]
with httpx.Client(base_url=os.environ["OPENAI_BASE_URL"], verify=False) as client:
    while True:
        answer = client.post("/chat/completions", json={"model": "local", "messages": messages})
        if answer.status_code == 429:
            continue
        messages.append(reply := answer.raise_for_status().json()["choices"][0]["message"])
        for call in reply.get("tool_calls") or sys.exit(print(reply["content"])):
            tool = globals()[call["function"]["name"]]
            result = tool(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
"""
PRICED = {"SFA_LOGGING_RECORD": 1, "SFA_LOGGING_PRICES": '{"local": {"input": 100, "output": 0}}'}


def uses(tool, saying="", **arguments):
    """Return a reply that asks for a tool. Each costs one cent."""
    return Reply(saying, [(tool, arguments)])


def writes(number):
    return uses("write_file", f"Now part {number}", path=f"part{number}.py", text="print(1)")


def start_coder(sandbox, server, *replies, **variables):
    server.script(*replies)
    script = sandbox.agent(CODER, "coder.py")
    env = {**PRICED, "TMPDIR": sandbox.work, **variables}
    return sandbox.start(sandbox.python, script, "Fix the build", env=env)


def run_coder(sandbox, server, *replies, **variables):
    """Return the id of the top run."""
    before = set(sandbox.journals())
    start_coder(sandbox, server, *replies, **variables).communicate(timeout=120)
    return min(path.stem for path in set(sandbox.journals()) - before)
