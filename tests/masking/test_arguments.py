"""A password among a program's own arguments is in neither its line nor its journal."""

import os
import sys
import textwrap

import pytest

from sfa_logging._masking import text
from sfa_logging._masking.names import NameKind, judge_name
from sfa_logging._masking.values import clean, join_arguments

STRONG = "Tr0ub4dor&3x"
HEX = "9f86d081884c7d659a2feaa0c55ad015"
SET_UP = """
def set_up():
    import logging.config, sfa_logging
    logging.config.dictConfig(sfa_logging.SFA_CONFIG)
"""
# Each calls `work` once it has parsed. The options are not in the script, but in a module.
PARSERS = {
    "argparse": """
        import argparse
        def main(work):
            parser = argparse.ArgumentParser()
            parser.add_argument("-p", "--password")
            parser.add_argument("-u", "--user")
            args = parser.parse_args()
            work()
        """,
    "optparse": """
        import optparse
        def main(work):
            parser = optparse.OptionParser()
            parser.add_option("-p", "--password")
            parser.add_option("-u", "--user")
            options, _ = parser.parse_args()
            work()
        """,
    "click": """
        import click
        def main(work):
            @click.command()
            @click.option("-p", "--password")
            @click.option("-u", "--user")
            def command(password, user):
                work()
            command()
        """,
    "typer": """
        import typer
        def main(work):
            def command(password: str = typer.Option("", "-p"), user: str = typer.Option("", "-u")):
                work()
            typer.run(command)
        """,
}
ORDERS = {
    "set-up, import, parse": "set_up()\nimport cli\ncli.main(lambda: None)",
    "import, set-up, parse": "import cli\nset_up()\ncli.main(lambda: None)",
    "import, parse, set-up": "import cli\ncli.main(set_up)",
}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-p", STRONG], "-p ***"),
        ([f"-p{STRONG}", "x"], "-p*** x"),
        (["-w", "Winter2031!"], "-w ***"),
        (["-p", "x7Kq2mZpW4"], "-p ***"),
        (["--pw", "tulips"], "--pw ***"),
        (["--pass", "hunter22"], "--pass ***"),
        (["-password", "tulips"], "-password ***"),
        (["-k", HEX], "-k ***"),
        (["--key", HEX], "--key ***"),
        (["-t", "Zq8xW3vK9mT2pL7rN4cB6yH1"], "-t ***"),
    ],
)
def test_a_value_that_looks_like_a_secret_is_masked(arguments, expected):
    assert join_arguments(arguments) == expected
    assert clean(arguments) == expected.split()


def test_it_is_masked_in_a_command_line_too():
    assert clean(f"deploy -p '{STRONG}' -k {HEX} now") == "deploy -p '***' -k *** now"


@pytest.mark.parametrize(
    "arguments",
    [
        ["-p", "8080"],
        ["-p", "127.0.0.1:8080:80"],
        ["-p", "fix the parser"],
        ["-p", "Issue#12! is about the parser"],
        ["-p", "/srv/app/x7Kq2mZpW4"],
        ["-p", "build/Report2031"],
        ["-p", "https://example.org/a?b=1&c=D2"],
        ["-p", "typescript@5.4.2"],
        ["-p", "no:cacheprovider"],
        ["-p", "3f2a9c1e77b0"],
        ["-k", "test_login and not slow"],
        ["-k", "test_oauth2_refresh"],
        ["-t", HEX],
        ["-s", "run_Zq8xW3vK9mT2pL7rN4cB6yH1"],
        ["--pass", "2"],
        ["--key", "created_at"],
        ["--token", "USDC"],
        ["--max-tokens", "4096"],
    ],
    ids=" ".join,
)
def test_other_values_stay(arguments):
    line = " ".join(["tool", *arguments])

    assert clean(arguments) == arguments
    assert clean(line) == line or " " in arguments[1]


def test_the_line_has_no_password(every_python):
    arguments = ["-p", STRONG, "--pw", "tulips", "-k", HEX, "hunter2", "-w", "mysql", "-P", "8080"]
    known = {"DB_PASSWORD": "hunter2", "OTHER_PASSWORD": "mysql"}

    every_python.run("raise SystemExit('refused hunter2 for mysql')", *arguments, env=known)

    line = every_python.line()
    assert line["inputSummary"] == "-p *** --pw *** -k *** *** -w *** -P 8080"
    assert line["outputSummary"].endswith("refused *** for mysql")


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("library", PARSERS)
def test_the_parser_says_which_option_is_the_password(every_python, library, order):
    if library == "typer" and every_python.python != sys.executable:
        pytest.skip("typer needs an extension module, which is built for the tests' own Python")
    every_python.write("cli.py", PARSERS[library])

    result = every_python.run(ORDERS[order], "-p", "plum", "-u", "ann", set_up=SET_UP)

    assert (result.returncode, result.stderr) == (0, "")
    assert every_python.line()["inputSummary"] == "-p *** -u ann"


@pytest.mark.parametrize("order", ORDERS)
def test_the_journal_has_no_password(sandbox, order):
    sandbox.write("cli.py", PARSERS["argparse"])

    sandbox.run(ORDERS[order], "-pplums", set_up=SET_UP, env={"SFA_LOGGING_RECORD": "1"})

    (journal,) = sandbox.journals()
    assert '"-p***"' in journal.read_text()
    assert b"plums" not in sandbox.stored_bytes()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("serve -p 8080", "serve -p 8080"),
        ("connect ann -p 8080", "connect ann -p ***"),
        ("connect -p plum", "connect -p ***"),  # The parser refuses this.
        ("store plum", "store ***"),
    ],
)
def test_the_chosen_subcommand_decides(sandbox, arguments, expected):
    code = """
        import argparse
        parser = argparse.ArgumentParser()
        commands = parser.add_subparsers()
        commands.add_parser("serve").add_argument("-p", "--port")
        commands.add_parser("store").add_argument("passphrase")
        connect = commands.add_parser("connect")
        connect.add_argument("user")
        connect.add_argument("-p", "--password")
        parser.parse_args()
    """

    sandbox.run(code, *arguments.split())

    assert sandbox.line()["inputSummary"] == expected


def test_a_password_that_is_a_common_word_is_masked_only_among_the_arguments(sandbox):
    sandbox.write("cli.py", PARSERS["argparse"])
    code = "run.set_output({'role': 'user', 'roles': ['user']})\nimport cli\ncli.main(int)"

    sandbox.run(code, "-p", "user")

    assert sandbox.line()["inputSummary"] == "-p ***"
    assert sandbox.line()["outputSummary"] == '{"role":"user","roles":["user"]}'


def test_a_parser_that_is_gone_before_set_up(sandbox):
    code = textwrap.dedent(PARSERS["argparse"]) + "main(int)\nimport gc\ngc.collect()\nset_up()"

    sandbox.run(code, "-p", "plum", set_up=SET_UP)

    assert sandbox.line()["inputSummary"] == "-p ***"


def test_a_wrapped_program(sandbox):
    job = sandbox.write("job.py", textwrap.dedent(PARSERS["argparse"]) + "main(int)")
    command = [sandbox.python, job, "-p", "plums", "-u", "ann"]

    sandbox.cli("run", "--", *command, env={"SFA_LOGGING_RECORD": "1"})
    sandbox.cli("run", "--", sandbox.python, "-c", "pass", "-p", STRONG, "-k", HEX, "-P", "8080")

    first, second = sandbox.lines()
    assert first["inputSummary"].endswith("job.py -p *** -u ann")
    assert second["inputSummary"] == "-c pass -p *** -k *** -P 8080"
    assert sandbox.journals()
    assert b"plums" not in sandbox.stored_bytes()


def test_ordinary_arguments_and_keys_load_no_rule_and_compile_no_pattern(sandbox):
    code = """
        import atexit, logging.config, re, sys
        def report():
            loaded = [name for name in sys.modules if "_masking." in name or "pars" in name]
            print(*sorted(set(loaded) - before), *compiled)
        before, compiled = set(sys.modules), []
        atexit.register(report)
        import sfa_logging
        sfa_logging.SFAExecutionHandler
        compile_pattern = re._compile
        def spy(pattern, flags):
            if "_masking" in sys._getframe(2).f_globals["__name__"]:
                compiled.append(pattern)
            return compile_pattern(pattern, flags)
        re._compile = spy
        logging.config.dictConfig(sfa_logging.SFA_CONFIG)
    """
    keys = {"OPENAI_API_KEY": f"sk-proj-{HEX}", "GITHUB_TOKEN": HEX, "GIT_AUTHOR_NAME": "Ann Smith"}
    arguments = ["--model", "claude-sonnet-4-20250514", "--max-tokens", "100", "-n", "3"]
    arguments += ["-p", "fix the parser", "src/billing/invoices.py"]
    without_keys = dict.fromkeys(filter(text.has_hint, os.environ))

    sandbox.write("agent.py", code)
    result = sandbox.execute(sandbox.python, "agent.py", *arguments, env=without_keys | keys)

    assert result.stdout == "sfa_logging._masking.text sfa_logging._masking.values\n"
    assert sandbox.line()["inputSummary"] == " ".join(arguments)


def test_the_shortcuts_of_a_plain_run_agree_with_the_rules():
    for ending in text.USUAL_SECRET_ENDINGS:
        assert judge_name(f"ACME_{ending}") >= NameKind.SECRET
    for ending in text.USUAL_HARMLESS_ENDINGS:
        assert judge_name(f"ACME_KEY_{ending}") is NameKind.HARMLESS
