"""Real agents in real subprocesses, with a log and a working folder of their own."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
IS_WINDOWS = sys.platform == "win32"
INTERRUPTED = 0xC000013A if IS_WINDOWS else 130
SET_UP = """\
import logging.config
import sfa_logging
logging.config.dictConfig(sfa_logging.SFA_CONFIG)
run = sfa_logging.current_run()
"""


def read_jsonl(path):
    """Parse a file as strict JSON lines, split on line feeds only."""

    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    content = Path(path).read_bytes().decode()
    return [json.loads(line, parse_constant=refuse) for line in content.split("\n")[:-1]]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def wait_out_midnight():
    """Wait for the next day in UTC if it is about to begin, so that a short test stays in one."""
    wait_until(lambda: time.time() % 86_400 < 86_400 - 120, seconds=180)


def shell_status(returncode):
    return 128 - returncode if returncode < 0 else returncode


class _Process(subprocess.Popen):
    """Remembers what it printed, so that no warning of ours goes unnoticed."""

    printed = ""

    def communicate(self, *args, **kwargs):
        streams = super().communicate(*args, **kwargs)
        self.printed = "\n".join(os.fsdecode(text) for text in streams if text)
        return streams

    def unread_errors(self):
        if not self.stderr or self.stderr.closed or IS_WINDOWS:
            return ""
        os.set_blocking(self.stderr.fileno(), False)  # A child of its own may keep the pipe open.
        with suppress(BlockingIOError):
            return os.fsdecode(os.read(self.stderr.fileno(), 1 << 20))
        return ""


class Sandbox:
    def __init__(self, root):
        self.root = root
        self.work = root / "work"
        self.work.mkdir()
        self.log = root / "logs" / "executions.jsonl"
        self.python = sys.executable
        self.env = {"SFA_LOG_FILE": str(self.log)}
        self._processes = []

    def write(self, name, text):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def agent(self, code, name="agent.py", set_up=SET_UP):
        """Write a script that sets up logging, has `run`, and then runs `code`."""
        return self.write(name, set_up + textwrap.dedent(code))

    def start(self, *command, env=None, **options):
        """Start a command. A variable that is None is removed from its environment."""
        variables = {**os.environ, **self.env, **(env or {})}
        pipe = subprocess.PIPE
        defaults = {"cwd": self.work, "stdin": pipe, "stdout": pipe, "stderr": pipe}
        process = _Process(
            [str(part) for part in command],
            env={name: str(value) for name, value in variables.items() if value is not None},
            **{**defaults, "encoding": "utf-8", **options},
        )
        self._processes.append(process)
        return process

    def execute(self, *command, input=None, timeout=120, **options):
        process = self.start(*command, **options)
        stdout, stderr = process.communicate(input, timeout=timeout)
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def run(self, code, *arguments, name="agent.py", set_up=SET_UP, **options):
        """Write an agent as `agent` does, and run it to its end."""
        return self.execute(self.python, self.agent(code, name, set_up), *arguments, **options)

    def cli(self, *arguments, **options):
        return self.execute(self.python, "-m", "sfa_logging", *arguments, **options)

    def lines(self):
        return read_jsonl(self.log) if self.log.exists() else []

    def line(self):
        """Return the log's only record."""
        (record,) = self.lines()
        return record

    def journals(self):
        return sorted((self.log.parent / "runs").glob("*.jsonl"))

    def stored_bytes(self):
        """Return the content of every file outside the working folder, to search for secrets."""
        files = (path for path in self.root.rglob("*") if self.work not in path.parents)
        return b"\n".join(path.read_bytes() for path in files if path.is_file())

    def stop_processes(self):
        """Stop what is still running, and return all that was printed."""
        printed = []
        for process in self._processes:
            with process:
                process.kill()
                printed += [process.printed, process.unread_errors()]
        return "\n".join(printed)


def limit_file_size(size):
    """Return a line of code after which no file can grow past a size, as on a full disk.

    It also stops the writing of bytecode. Python would keep half a .pyc file, which would then
    fail that import in every later test.
    """
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"
    return f"import resource, sys; sys.dont_write_bytecode = True; {limit}\n"
