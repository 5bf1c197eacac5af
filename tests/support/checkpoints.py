"""Running an agent that leaves a checkpoint, and reading the checkpoint as its format says."""

import json
import os
import re
import tarfile

from tests.support.sandbox import read_jsonl

SECTIONS = [
    "METADATA",
    "PARAMETERS",
    "CODE SNAPSHOT (INDEX)",
    "CODE SNAPSHOT (INLINE)",
    "LLM MESSAGES",
    "AGENT GRAPH",
    "BACKTEST LOG",
    "ARTIFACTS INDEX",
]
FILES = {
    "agent.log",
    "journal.jsonl",
    "messages.jsonl",
    "graph.json",
    "params.json",
    "system_info.json",
    "code.tar.gz",
    "artifacts",
}
WITH_FLAGS = """\
import argparse
import sfa_logging
parser = argparse.ArgumentParser()
sfa_logging.add_arguments(parser)
args, _ = parser.parse_known_args()
sfa_logging.configure(args)
run = sfa_logging.current_run()
"""


class Checkpoint:
    def __init__(self, path):
        self.path = path

    def json(self, name):
        return json.loads((self.path / name).read_bytes())

    @property
    def names(self):
        return {path.name for path in self.path.iterdir()}

    @property
    def printed(self):
        return (
            (self.path / "artifacts" / "backtest.log")
            .read_bytes()
            .replace(os.linesep.encode(), b"\n")
        )

    @property
    def messages(self):
        return read_jsonl(self.path / "messages.jsonl")

    @property
    def code(self):
        with tarfile.open(self.path / "code.tar.gz") as archive:
            return {member.name: archive.extractfile(member).read() for member in archive}

    @property
    def skipped(self):
        listed = self.json("system_info.json")["snapshot"]["skipped"]
        return {each["path"]: each["reason"] for each in listed}

    @property
    def sections(self):
        text = (self.path / "agent.log").read_text(encoding="utf-8")
        _, *parts = re.split(r"(?m)^--- (.*) ---\n", text)
        assert parts[::2] == SECTIONS
        return dict(zip(parts[::2], parts[1::2], strict=True))

    def everything(self):
        files = [path.read_bytes() for path in self.path.rglob("*") if path.is_file()]
        return b"\n".join([*files, *self.code.values()])


class Checkpoints:
    """Switches checkpoints on for every agent of a sandbox."""

    def __init__(self, sandbox):
        self.directory = sandbox.root / "checkpoints"
        sandbox.env["SFA_LOGGING_CHECKPOINTDIR"] = str(self.directory)

    def all(self):
        return [Checkpoint(path) for path in sorted(self.directory.glob("*"))]

    def only(self):
        (checkpoint,) = self.all()
        return checkpoint
