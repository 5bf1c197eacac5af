import json
import os
import sys

import pytest

import sfa_logging
from sfa_logging._cli.main import COMMANDS
from tests.support.records import append, record


def agents(result):
    return [json.loads(line)["agent"] for line in result.stdout.splitlines()]


def test_help_lists_every_command_and_has_examples(sandbox):
    result = sandbox.cli("--help")
    assert all(f"\n  {name} " in result.stdout for name in COMMANDS)
    assert "sfa-log --failed --since 2h" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_help_groups_the_commands_by_job_with_the_everyday_ones_first(sandbox):
    paragraphs = sandbox.cli("--help").stdout.split("\n\n")
    jobs = {}
    for paragraph in paragraphs[2:8]:
        heading, *rows = paragraph.splitlines()
        jobs[heading] = [row.split()[0] for row in rows]

    assert next(iter(jobs.items())) == (
        "See what ran:",
        ["list", "show", "view", "tail", "tree", "stats"],
    )
    assert sorted(name for names in jobs.values() for name in names) == sorted(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_of_itself(sandbox, name):
    result = sandbox.cli(name, "--help")
    assert f"sfa-log {name}" in result.stdout.partition("examples:")[2]


def test_version(sandbox):
    assert sandbox.cli("--version").stdout == f"sfa-log {sfa_logging.__version__}\n"


def test_the_value_of_an_option_is_not_taken_for_a_command(sandbox):
    append(sandbox.log, record("run"), record("other"))
    append(sandbox.work / "tree", record("elsewhere"))
    assert agents(sandbox.cli("--agent", "run", "--json")) == ["run"]
    assert agents(sandbox.cli("--json", "list", "--agent=run")) == ["run"]
    stats = json.loads(sandbox.cli("--file", "tree", "stats", "--json").stdout)
    assert [row["agent"] for row in stats["agents"]] == ["elsewhere"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["stat"], 2, "'stat' is not a command; did you mean 'stats'?"),
        (["--since", "01/02/2026"], 2, "is not a duration (2h, 7d), a date"),
        (["-n", "-1"], 2, "'-1' is not a whole number"),
        (["--session", "zz"], 1, "sfa-log: no session matches 'zz'"),
        (["tree"], 1, "sfa-log: there is no run in"),
        (["--file", "."], 1, "the log is a folder"),
        (["run"], 1, "name a program to run"),
        (["python", "-m"], 1, "name a program to run"),
        (["python", "--replay", "x", "a.py"], 1, "no run has been recorded"),
    ],
)
def test_a_mistake_gives_a_message_and_no_traceback(sandbox, arguments, status, message):
    result = sandbox.cli(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not sandbox.log.parent.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes")
@pytest.mark.parametrize("command", ["list -n 0", "list -n 0 --json", "tree", "path", "tail -f"])
def test_a_closed_pipe_ends_a_command_quietly(sandbox, command):
    append(sandbox.log, *[record()] * 600)
    reader, writer = os.pipe()
    os.close(reader)
    result = sandbox.cli(*command.split(), stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(sys.platform == "win32", reason="needs preexec_fn")
def test_a_closed_output_is_an_error_of_one_line(sandbox):
    result = sandbox.cli(preexec_fn=lambda: os.close(1))
    assert (result.returncode, result.stderr) == (1, "sfa-log: standard output is closed\n")


@pytest.mark.parametrize("command", ["list --json", "stats --json", "tree --json", "list"])
def test_output_for_programs_does_not_import_rich(sandbox, command):
    append(sandbox.log, record())
    result = sandbox.cli(*command.split(), env={"PYTHONPROFILEIMPORTTIME": 1})
    assert "sfa_logging._log.entry" in result.stderr
    assert " rich" not in result.stderr
