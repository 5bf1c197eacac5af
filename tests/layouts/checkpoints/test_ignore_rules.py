import os
import random
import subprocess
import sys

import pytest

from sfa_logging._layouts.checkpoints.project import Project
from sfa_logging._layouts.checkpoints.selection import SnapshotRules, SnapshotSelection
from tests.support.programs import require

FOLDERS = ["", "src/", "src/private/", "src/a/", "a/", "a/src/", "a/b/", "private/", "b/a/b/"]
NAMES = ["a.py", "B1.py", "é.py", "ab c.py", "#a.py", "!a.py", "[a].py", "-.py", " a.py"]
PATHS = [folder + name for folder in FOLDERS for name in NAMES]
COMMON = [
    "src",
    "private",
    "a",
    "b",
    "*",
    "**",
    "***",
    "?",
    "??",
    "*.py",
    "a.py",
    "a*",
    "*a*",
    "**a",
]
RARE = r"""?.py ??.py [a-b] [!a]* [^a].py [b-a] [[:upper:]]* *[[:digit:]].py [[:odd:]]* []a]* [a-]*
    [a/]* [a [\[]* \[a].py \#a.py #a.py \!a.py \a.py a\ \* é.py [é].py . .."""
WORDS = [*COMMON * 4, *RARE.split(), " a.py", "ab c.py", "ab\\ c.py"]


def some_rules(chance):
    def rule():
        start = chance.choice(["", "", "", "!", "!", "/", "!/"])
        words = chance.choices(WORDS, k=chance.choice([1, 1, 1, 2, 2, 3]))
        return start + "/".join(words) + chance.choice(["", "", "", "/", "/", "  ", "\r"])

    return "".join(rule() + "\n" for _ in range(chance.randint(1, 5))).encode()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere git may ignore case")
def test_the_choice_is_exactly_gits(tmp_path):
    require("git")
    root = tmp_path / "project"
    for path in PATHS:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    subprocess.run(["git", "init", "-q", root], check=True)
    listing = ["git", "ls-files", "-oz", "--exclude-per-directory=.checkpointignore", "*.py"]
    chance, project, sizes = random.Random(1), Project(str(root), True), set()
    for _ in range(200):
        texts = {"": some_rules(chance), "a": chance.choice([b"", some_rules(chance)])}
        for folder, text in texts.items():
            (root / folder / ".checkpointignore").write_bytes(text)
        listed = subprocess.run(listing, cwd=root, capture_output=True, check=True).stdout
        expected, rules = set(os.fsdecode(listed).split("\0")[:-1]), SnapshotRules(str(root))
        assert (
            set(SnapshotSelection(project, rules, "none", lambda *_: None).files()) == expected
        ), texts
        assert {path for path in PATHS if not rules.forbids(path)} == expected, texts
        sizes.add(len(expected))
    assert len(sizes) > 30


def test_a_folder_that_is_let_back_in_does_not_bring_its_ignored_parts(sandbox, checkpoints):
    sandbox.write(".checkpointignore", "private/\n!src/\n")
    sandbox.write("src/private/customers.py", "confidential words")
    sandbox.write("src/app.py", "")
    sandbox.run("run.artifact('src'); run.artifact('src/private/customers.py')")
    assert set(checkpoints.only().code) == {"agent.py", "src/app.py"}
    assert b"confidential words" not in checkpoints.only().everything()


def test_an_inner_ignore_file_that_cannot_be_read_forbids_its_folder(sandbox, checkpoints):
    sandbox.write("src/app.py", "")
    (sandbox.work / "src/.checkpointignore").write_text("app.py", encoding="utf-16")
    sandbox.run("")
    assert set(checkpoints.only().code) == {"agent.py"}
    assert "all of src/ is left out" in checkpoints.only().skipped["a rule"]
