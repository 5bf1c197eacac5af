"""The manual's examples run, its links lead somewhere, and it covers all that is public."""

import os
import re
import sysconfig

import docutils.nodes
import pytest

import sfa_logging
from sfa_logging._base import settings
from sfa_logging._cli.main import COMMANDS
from tests.support.manual import TUTORIAL, code_blocks, parse
from tests.support.programs import require
from tests.support.sandbox import ROOT

PAGES = [ROOT / "README.rst", *sorted((ROOT / "docs").glob("*.rst"))]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
FLAG = r"(?<![\w-])--?[a-z][a-z-]*"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    """The tutorial's blocks depend on each other, and `test_packaging` follows them."""
    if page != TUTORIAL:
        yield from (block for block in code_blocks(page) if block[0] in ("python", "sh"))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name
)
def test_examples_run(sandbox, page):
    sandbox.env["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    for language, code in examples(page):
        for program in re.findall(r"\b(?:jq|rg)\b", code):
            require(program)
        if language == "python":
            result = sandbox.run(code, set_up="")
        else:
            result = sandbox.execute("sh", "-ec", code)

        assert result.returncode == 0, f"{code}\n{result.stderr}"
        assert "[sfa] warning" not in result.stderr


def test_readme_shows_the_line_that_its_agent_writes(sandbox):
    sandbox.run(next(examples(PAGES[0]))[1], set_up="")

    def without_what_varies(line):
        return re.sub(r'"(timestamp|durationMs|sessionId)":[^,]+', r"\1", line)

    assert without_what_varies(sandbox.log.read_text()) in without_what_varies(MANUAL)


@each_page
def test_links_lead_somewhere(page):
    for node in parse(page).findall(docutils.nodes.Element):
        file, _, section = (node.get("refuri") or node.get("uri") or "").partition("#")
        if file and "://" not in file:
            assert (page.parent / file).exists()
            assert not section or section in parse(page.parent / file).ids


def test_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []


def test_all_that_is_public_is_documented():
    owners = (sfa_logging.Run, sfa_logging.History, sfa_logging.Entry, sfa_logging.RunCheckpoint)
    members = {name for owner in owners for name in vars(owner) if not name.startswith("_")}
    names = {*sfa_logging.__all__, *COMMANDS, *settings.KEYS, *members} - {"log", "process"}

    assert [name for name in names if not re.search(rf"(``|\.|sfa-log ){name}\b", MANUAL)] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_describes_every_flag_and_has_those_that_the_manual_uses(sandbox, command):
    help_text = sandbox.cli(command, "--help", env={"COLUMNS": 1000}).stdout

    options = re.findall(r"(?m)^  (-\S+(?: \S+)*)(?:\n(?=    ))? *(.*)$", help_text)
    assert [flags for flags, purpose in options if not purpose] == []
    known = set(re.findall(FLAG, " ".join(flags for flags, _ in options)))
    uses = re.findall(rf"sfa-log {command} ([^`|#\n]*)", MANUAL)
    used = {flag for use in uses for flag in re.findall(FLAG, use.partition(" -- ")[0])}
    assert "--help" in known
    assert used - known == set()
