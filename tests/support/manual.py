"""Reading the manual's pages, and following its tutorial as a reader would."""

import os
import re
import shlex
import socket
import subprocess

import docutils.core
import docutils.nodes

from tests.support.sandbox import ROOT, wait_until

TUTORIAL = ROOT / "docs" / "tutorial.rst"


def parse(page):
    strict = {"halt_level": 2, "syntax_highlight": "none"}
    return docutils.core.publish_doctree(
        page.read_text(encoding="utf-8"), settings_overrides=strict
    )


def code_blocks(page):
    for block in parse(page).findall(docutils.nodes.literal_block):
        if "code" in block["classes"]:
            yield block["classes"][1], block.astext()


def follow_tutorial(sandbox, programs):
    """Save its files, make its edit and run its commands, with `programs` first on the path.

    Only the port is changed, to a free one. What its prose says is checked too.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shell = _Shell(sandbox, programs)
    agent = sandbox.work / "agent.py"
    for language, text in code_blocks(TUTORIAL):
        text = text.replace("8765", str(port))
        if language == "python":
            file = sandbox.write(text.split()[1], text)
            if file.name.endswith("model.py"):
                model = sandbox.start(programs / "python", file)
                wait_until(lambda: _is_listening(port))
            elif file.name == "test_agent.py":
                model.kill()
                # Two good runs, the first call of the third, and the one call after the fix.
                assert model.communicate()[1].count("POST") == 6
        elif language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            agent.write_text(agent.read_text().replace(old, new))
        else:
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text + "\n"):
                printed = shell.run(command)
                assert _is_as_shown(printed, shown), f"$ {command}\n{printed}"

    model.kill()
    assert model.communicate()[1].count("POST") == 5  # Only the coder's first run called it.
    agent.write_text(agent.read_text().replace(new, old))
    shell.run("cd ..")
    assert "1 failed" in shell.run("python -m pytest -q")


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class _Shell:
    """Runs commands one by one, and remembers what `cd` and `export` did."""

    def __init__(self, sandbox, programs):
        self._sandbox = sandbox
        self._folder = sandbox.work
        self._env = {"PATH": os.pathsep.join([str(programs), *os.get_exec_path()])}

    def run(self, command):
        """Return what the command printed, to stdout and stderr."""
        name, *arguments = shlex.split(command.replace("$PWD", str(self._folder)))
        if name == "export":
            self._env.update(argument.split("=", 1) for argument in arguments)
            return ""
        if name == "cd":
            self._folder = (self._folder / arguments[0]).resolve()
            return ""
        options = {"env": self._env, "cwd": self._folder, "stderr": subprocess.STDOUT}
        return self._sandbox.execute("sh", "-c", command, **options).stdout


def _is_as_shown(printed, shown):
    """A line of `...` stands for any lines. Within a line, it stands for any text."""
    pattern = "".join(
        r"(.*\n)*" if line == "..." else ".+".join(map(re.escape, line.split("..."))) + "\n"
        for line in re.sub(" +", " ", shown).splitlines()
    )
    return re.fullmatch(pattern, re.sub(" +", " ", printed))
