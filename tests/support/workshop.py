"""An ordinary user's repository with a coding agent in it, and a job of 30 turns for that agent.

The repository has uncommitted changes, an ignored `.venv`, and an editable install of itself.
Under root, everything runs as another user, since root may make namespaces that others may not.
"""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import pythons
from tests.support.llm_server import Reply
from tests.support.projects import GIT_IDENTITY, snapshot
from tests.support.sandbox import Sandbox
from tests.support.scratches import bash

NOBODY = 65534
TASK = "Finish the calculator"
_LIBRARIES = (
    "sfa_logging portalocker pythonjsonlogger typing_extensions pytest _pytest py pluggy iniconfig"
    " packaging pygments exceptiongroup tomli"
)
AGENT = """\
import json, logging.config, os, sys, urllib.error, urllib.request
import sfa_logging
logging.config.dictConfig(sfa_logging.SFA_CONFIG)
from harness import tools

messages = [
    {"role": "system", "content": f"You work in {os.getcwd()}."},
    {"role": "user", "content": sys.argv[1]},
]
while True:
    body = json.dumps({"model": "local", "messages": messages}).encode()
    try:
        answer = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    except urllib.error.HTTPError as error:
        sys.exit(json.load(error)["error"]["message"])
    reply = json.load(answer)["choices"][0]["message"]
    messages.append(reply)
    if not reply.get("tool_calls"):
        break
    for call in reply["tool_calls"]:
        tool = getattr(tools, call["function"]["name"])
        result = tool(**json.loads(call["function"]["arguments"]))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
print(tools.summary(reply["content"]))
"""
TOOLS = """\
import os, subprocess
import sfa_logging

def bash(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return f"{done.stdout}{done.stderr}status {done.returncode}"

def write(path, text):
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    with open(path, "w") as file:
        file.write(text)
    return f"wrote {os.path.abspath(path)}"

@sfa_logging.current_run().tool("pay", replay=True)
def pay(amount):
    with open(os.environ["PAYMENTS"], "a") as file:
        file.write(f"{amount}\\n")
    return "paid"

def summary(text):
    return text
"""
FILES = {
    "agent.py": AGENT,
    "harness/__init__.py": "",
    "harness/tools.py": TOOLS,
    "src/calc/__init__.py": "def add(a, b):\n    return a - b  # wrong\n",
    "README.md": "# Calc\n",
    "old/notes.txt": "stale\n",
    ".gitignore": ".venv/\nbuild/\n__pycache__/\n",
}
SETTINGS = 'DATABASE = dict(user="app", password="testpass123")\n'


def write(path, text):
    return Reply("", [("write", {"path": str(path), "text": text})])


def thirty_turns(folder):
    """Return the model's replies. Call 12 asks for `mul`, and call 16 for the payment."""
    escaped = str(folder).replace(" ", "\\ ")
    where = ".venv/bin/python -c 'import calc; print(calc.__file__, calc.add(2, 2))'"
    commit = "git commit --quiet --message"
    replies = [
        bash("git status --short && git log --format=%s"),
        bash("pwd && ls && cat README.md"),
        bash(where),
        write(folder / "src/calc/__init__.py", "def add(a, b):\n    return a + b\n"),
        bash(where),
        bash(".venv/bin/calc"),
        bash(f"cd {escaped} && echo first >> CHANGES"),
        write("settings.py", SETTINGS),
        bash(f"git add --all && {commit} 'Fix add' && git show --stat --format=%s"),
        bash("rm -r old && git status --short"),
        bash("mkdir -p build && echo made >> build/log && cat build/log"),
        bash("printf 'def mul(a, b):\\n    return a * b\\n' >> src/calc/__init__.py"),
        bash("git diff"),
        bash(f"echo second >> {shlex.quote(str(folder / 'CHANGES'))}"),
        bash("echo third >> ~/My\\ Work/calc/CHANGES && cat CHANGES"),
        Reply("", [("pay", {"amount": 5})]),
        bash(f"git checkout --quiet -b feature && git add --all && {commit} 'Add mul'"),
        bash("sed -i.orig s/Calc/Calculator/ README.md && rm README.md.orig"),
        bash("git status --short --branch"),
    ]
    for number in range(20, 27):
        replies.append(bash(f"echo 'step {number}' >> CHANGES && wc -l < CHANGES"))
    replies += [
        bash("echo again >> build/log && chmod +x settings.py"),
        bash(f"git add --all && {commit} Finish && git log --format=%s"),
        write("docs/usage.md", "Use it.\n"),
        Reply("All done."),
    ]
    return replies


class Workshop:
    """The repository is at `folder`, whose path has a space in it."""

    def __init__(self, root, python, user, server):
        self.root = root
        self.server = server
        self.home = root / "home"
        self.folder = self.home / "My Work" / "calc"
        self.payments = root / "payments"
        self.sandbox = Sandbox(root)
        self._python = python
        self._user = user
        self._library = _copy_libraries(root / "library")
        self.folder.mkdir(parents=True)
        (root / "tmp").mkdir()
        self.sandbox.env |= GIT_IDENTITY | server.env
        self.sandbox.env |= {"HOME": self.home, "TMPDIR": root / "tmp", "PAYMENTS": self.payments}
        self.sandbox.env |= {"PYTHONPATH": None, "XDG_CONFIG_HOME": None}
        for name, text in FILES.items():
            self.write(name, text)
        self.sh("git init -q -b main && git add --all && git commit -qm Start")
        self.install(self.folder)
        self.write("README.md", "# Calc\n\nNot committed yet.\n")
        self.write("todo.txt", "not tracked\n")

    def install(self, folder):
        """Give a checkout its `.venv`, as `pip install -e .` would."""
        self.run(self._python, "-m", "venv", "--without-pip", ".venv", cwd=folder)
        (packages,) = folder.glob(".venv/lib/*/site-packages")
        self.write(packages / "__editable__.calc-1.pth", f"{folder / 'src'}\n")
        self.write(packages / "library.pth", f"{self._library}\n")
        launcher = f"#!/bin/sh\n'''exec' \"{folder}/.venv/bin/python\" \"$0\" \"$@\"\n' '''\n"
        code = "import calc\nprint(calc.__file__, calc.add(3, 4))\n"
        self.write(folder / ".venv/bin/calc", launcher + code).chmod(0o755)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if self._user:
            for one in [path, *path.parents]:
                if one.is_relative_to(self.root):
                    os.chown(one, NOBODY, NOBODY)
            os.chown(self.root / "tmp", NOBODY, NOBODY)
        return path

    def start(self, *command, cwd=None, **options):
        return self.sandbox.start(*command, cwd=cwd or self.folder, **self._user, **options)

    def run(self, *command, cwd=None, **options):
        return self.sandbox.execute(*command, cwd=cwd or self.folder, **self._user, **options)

    def sh(self, command, **options):
        done = self.run("sh", "-c", command, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def cli(self, *arguments, cwd=None, **options):
        python = (cwd or self.folder) / ".venv/bin/python"
        return self.run(python, "-m", "sfa_logging", *arguments, cwd=cwd, **options)

    def start_agent(self, replies, **variables):
        self.server.script(*replies)
        env = {"SFA_LOGGING_RECORD": 1, **variables}
        return self.start(self.folder / ".venv/bin/python", "agent.py", TASK, env=env)

    def record(self):
        """Run the whole job, and return the run's id."""
        printed, errors = self.start_agent(thirty_turns(self.folder)).communicate(timeout=300)
        assert (printed, errors) == ("All done.\n", "")
        assert "status 1" not in self.server.requests[-1].raw.decode()
        return self.sandbox.lines()[-1]["meta"]["runId"]

    def state(self, folder=None):
        """Return all of a folder, with its repository and its ignored files."""
        files = snapshot(folder or self.folder, with_git=True)
        return {path: files[path] for path in files if "__pycache__" not in path}

    def can_mount(self):
        command = "unshare --map-current-user --keep-caps --mount true"
        return self.run("sh", "-c", command).returncode == 0


def _copy_libraries(folder):
    """The user may be unable to read ours where they are."""
    folder.mkdir()
    for name in _LIBRARIES.split():
        spec = importlib.util.find_spec(name)
        if spec and spec.submodule_search_locations:
            shutil.copytree(spec.submodule_search_locations[0], folder / name)
        elif spec:
            shutil.copy2(spec.origin, folder)
    return folder


def _python_for(user):
    candidates = [sys.executable, "/usr/bin/python3", *(one.path for one in pythons.find())]
    for python in candidates:
        check = [python, "-c", "import ctypes, sys, venv; assert sys.version_info >= (3, 10)"]
        try:
            if subprocess.run(check, cwd="/", capture_output=True, **user).returncode == 0:
                return python
        except OSError:
            continue
    problem = "no Python here can be run by an ordinary user"
    if os.environ.get("CI"):
        pytest.fail(problem)
    pytest.skip(problem)


@contextmanager
def opened_workshop(server, printed):
    user = {}
    if os.getuid() == 0:
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    python = _python_for(user)
    with tempfile.TemporaryDirectory(prefix="workshop-") as root:
        workshop = Workshop(Path(root).resolve(), python, user, server)
        try:
            yield workshop
        finally:
            printed.append(workshop.sandbox.stop_processes())
