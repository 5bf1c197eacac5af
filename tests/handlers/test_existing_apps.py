"""An app that adds us keeps all of its own logging, and gets a line that says why it failed."""

import signal
import textwrap

import pytest

from tests.support.sandbox import wait_until

DICT_CONFIG = "logging.config.dictConfig(sfa_logging.SFA_CONFIG)"
WAYS = {
    "dictConfig": DICT_CONFIG,
    "dictConfig twice": f"{DICT_CONFIG}; {DICT_CONFIG}",
    "merged": "logging.config.dictConfig({**sfa_logging.SFA_CONFIG, 'formatters': {'plain': {}}})",
    "configure": "sfa_logging.configure()",
    "built": "sfa_logging.SFAExecutionHandler()",
    "addHandler": "logging.root.addHandler(sfa_logging.SFAExecutionHandler())",
}
IMPORTS = "import logging.config, logging.handlers, sys, sfa_logging\n"
OWN_LOGGING = """
logging.basicConfig(filename="app.log", filemode="w", level="INFO", format="%(message)s")
target = logging.FileHandler("audit.log", "w")
audit = logging.getLogger("audit")
audit.addHandler(logging.handlers.MemoryHandler(100, logging.CRITICAL, target))
audit.propagate = False
logging.getLogger("sfa.tools").addHandler(logging.FileHandler("tools.log", "w"))
logging.getLogger("chatty").disabled = True
logging.info("before")
audit.info("before")
"""
WORK = """
logging.getLogger("chatty").error("never")
logging.getLogger("sfa.tools").info("tool")
audit.info("after", extra={"inputSummary": "orders", "meta": {"rows": 42}})
logging.getLogger("app").error("database is down")
sys.exit(2)
"""


def read(sandbox, name):
    return (sandbox.work / name).read_text().splitlines()


def outcome(sandbox):
    line = sandbox.lines()[-1]
    return line["exitCode"], line["outputSummary"]


def check_both_logs(sandbox, code):
    result = sandbox.run(IMPORTS + code + WORK, set_up="")

    assert (result.returncode, result.stderr) == (2, "")
    assert read(sandbox, "app.log") == ["before", "tool", "database is down"]
    assert read(sandbox, "audit.log") == ["before", "after"]
    assert read(sandbox, "tools.log") == ["tool"]
    line = sandbox.line()
    assert (line["inputSummary"], line["meta"]) == ("orders", {"rows": 42})
    assert outcome(sandbox) == (2, "database is down")


def test_our_recipe_after_the_apps_set_up(every_python):
    check_both_logs(every_python, OWN_LOGGING + DICT_CONFIG)


@pytest.mark.parametrize("way", WAYS)
def test_any_way_after_the_apps_set_up(sandbox, way):
    check_both_logs(sandbox, OWN_LOGGING + WAYS[way])


@pytest.mark.parametrize("way", WAYS)
def test_any_way_before_the_apps_set_up(sandbox, way):
    check_both_logs(sandbox, WAYS[way] + OWN_LOGGING)


def test_merged_config_closes_what_it_replaces_and_a_later_one_works_as_usual(every_python):
    result = every_python.run(
        IMPORTS
        + textwrap.dedent("""
        target = logging.FileHandler("old.log")
        logging.root.addHandler(logging.handlers.MemoryHandler(100, target=target))
        kept = logging.FileHandler("kept.log", "w")
        logging.getLogger("library").addHandler(kept)
        logging.getLogger("app.part").addHandler(logging.FileHandler("part.log"))
        logging.warning("buffered")
        config = {**sfa_logging.SFA_CONFIG, "root": {"level": "INFO"}}
        config["loggers"] = {**config["loggers"], "app": {}}
        logging.config.dictConfig(config)
        part = logging.getLogger("app.part")
        print(open("old.log").read().strip(), part.handlers, not kept.stream)
        logging.config.dictConfig({"version": 1})
        print(logging.getLogger("library").disabled, not kept.stream)
        """),
        set_up="",
    )

    assert (result.stdout, result.stderr) == ("buffered [] False\nTrue True\n", "")
    assert len(every_python.lines()) == 1


def test_a_config_that_fails_leaves_the_next_one_as_usual(sandbox):
    result = sandbox.run(
        """
        import logging.config, sfa_logging
        logger = logging.getLogger("app")
        try:
            logging.config.dictConfig({**sfa_logging.SFA_CONFIG, "filters": {"f": {"()": "no.no"}}})
        except ValueError:
            logging.config.dictConfig({"version": 1})
        print(logger.disabled)
        """,
        set_up="",
    )

    assert (result.stdout, result.stderr) == ("True\n", "")


APP_INI = """\
[loggers]
keys=root
[handlers]
keys=file
[formatters]
keys=
[logger_root]
level=INFO
handlers=file
[handler_file]
class=FileHandler
args=('app.log', 'w')
"""
FILE_CONFIG = "logging.config.fileConfig('app.ini')"
OWN_DICT = """logging.config.dictConfig({
    "version": 1,
    "handlers": {"file": {"class": "logging.FileHandler", "filename": "app.log", "mode": "w"}},
    "root": {"handlers": ["file"]},
})"""


@pytest.mark.parametrize(
    "steps",
    [
        (FILE_CONFIG, DICT_CONFIG),
        (DICT_CONFIG, FILE_CONFIG),
        (OWN_DICT, DICT_CONFIG),
        (DICT_CONFIG, OWN_DICT),
    ],
    ids=["ini before", "ini after", "dict before", "dict after"],
)
def test_the_apps_own_config_before_or_after_ours(sandbox, steps):
    sandbox.write("app.ini", APP_INI)
    failure = "logging.getLogger('app').error('database is down'); sys.exit(2)"

    sandbox.run("\n".join([IMPORTS, *steps, failure]), set_up="")

    assert read(sandbox, "app.log") == ["database is down"]
    assert (len(sandbox.lines()), outcome(sandbox)) == (1, (2, "database is down"))


def test_a_handler_that_looks_up_the_stack_finds_the_app(sandbox):
    result = sandbox.run(
        """
        import sys
        class Intercept(logging.Handler):
            def emit(self, record):
                frame = sys._getframe(1)
                while frame.f_code.co_filename == logging.__file__:
                    frame = frame.f_back
                print(frame.f_code.co_name)
        def work():
            logging.error("no")
        logging.root.addHandler(Intercept())
        work()
        """,
        env={"SFA_LOGGING_RECORD": 1},
    )

    assert result.stdout == "work\n"


def test_a_record_that_a_filter_rejects_stays_out_of_the_line(sandbox):
    sandbox.run("""
        handler = sfa_logging.SFAExecutionHandler()
        handler.addFilter(lambda record: record.name != "private")
        logging.root.addHandler(handler)
        logging.getLogger("muted").addFilter(lambda record: False)
        logging.error("public")
        logging.getLogger("private").error("the diagnosis")
        logging.getLogger("muted").error("noise")
        exit(1)
    """)

    assert outcome(sandbox) == (1, "public")


EXITS = {
    "argparse": (
        "import argparse; p = argparse.ArgumentParser(); p.add_argument('task'); p.parse_args()",
        (2, "agent.py: error: the following arguments are required: task"),
    ),
    "optparse": (
        "import optparse; optparse.OptionParser().parse_args(['-x'])",
        (2, "agent.py: error: no such option: -x"),
    ),
    "in an except block": (
        """
        logging.error("an earlier attempt failed")
        try:
            int("many")
        except ValueError:
            exit(3)
        """,
        (3, "ValueError: invalid literal for int() with base 10: 'many'"),
    ),
    "logged in an except block": (
        """
        try:
            int("many")
        except ValueError:
            logging.error("the count is no number")
            raise SystemExit(3)
        """,
        (3, "the count is no number"),
    ),
    "success in an except block": (
        """
        logging.error("survived")
        try:
            int("many")
        except ValueError:
            exit(0)
        """,
        (0, ""),
    ),
}


@pytest.mark.parametrize("name", EXITS)
def test_the_reason_behind_a_bare_exit_status(every_python, name):
    code, expected = EXITS[name]

    every_python.run(code)

    assert outcome(every_python) == expected


def test_finding_the_reason_keeps_no_object_alive(sandbox):
    result = sandbox.run("""
        import atexit, sys
        class Resource:
            def __del__(self):
                print("released")
        def main():
            resource = Resource()
            try:
                int("many")
            except ValueError:
                sys.exit(1)
        atexit.register(print, "at exit")
        main()
    """)

    assert result.stdout == "released\nat exit\n"


def test_a_recorded_run_has_the_same_cause_in_its_journal(sandbox):
    sandbox.run(EXITS["in an except block"][0], env={"SFA_LOGGING_RECORD": 1})

    assert "invalid literal" in sandbox.journals()[0].read_text().splitlines()[-1]


CLICK = """
import click

@click.command()
@click.argument("task")
def main(task):
    raise click.ClickException(f"cannot {task}")

main()
"""
TYPER = """
import typer

def main(count: int):
    if count == 0:
        logging.getLogger("app").error("nothing to do")
        raise typer.Exit(4)
    try:
        open("missing.csv")
    except OSError:
        raise typer.Exit(5)

typer.run(main)
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["import"], (1, "ClickException: cannot import")),
        ([], (2, "MissingParameter: Missing argument 'TASK'.")),
    ],
)
def test_click(every_python, arguments, expected):
    every_python.run(CLICK, *arguments)

    assert outcome(every_python) == expected


@pytest.mark.parametrize(
    ("argument", "status", "reason"),
    [("0", 4, "nothing to do"), ("1", 5, "missing.csv"), ("many", 2, "Invalid value for")],
)
def test_typer(sandbox, argument, status, reason):
    sandbox.run(TYPER, argument)

    assert sandbox.line()["exitCode"] == status
    assert reason in sandbox.line()["outputSummary"]


MANAGE = """
import os, sys
from django.core.management import execute_from_command_line
os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
execute_from_command_line(sys.argv)
"""
SETTINGS = """
import logging.config, sfa_logging
INSTALLED_APPS = ["shop"]
LOGGING = {
    "version": 1,
    "handlers": {"file": {"class": "logging.FileHandler", "filename": "app.log", "mode": "w"}},
    "root": {"handlers": ["file"], "level": "INFO"},
}
"""
COMMAND = """
import logging
from django.core.management import BaseCommand, CommandError

class Command(BaseCommand):
    def handle(self, **options):
        logging.getLogger("shop").info("importing")
        raise CommandError("no such supplier", returncode=3)
"""
DJANGO_WAYS = {
    "LOGGING": ("settings.py", "LOGGING['handlers'].update(sfa_logging.SFA_CONFIG['handlers'])"),
    "settings": ("settings.py", DICT_CONFIG),
    "app": ("shop/__init__.py", IMPORTS + DICT_CONFIG),
}


@pytest.mark.parametrize("way", DJANGO_WAYS)
def test_django_management_command(every_python, way):
    files = {"settings.py": SETTINGS, "shop/__init__.py": ""}
    name, addition = DJANGO_WAYS[way]
    files[name] += addition
    files["shop/management/commands/restock.py"] = COMMAND
    for name, text in files.items():
        every_python.write(name, text)

    result = every_python.run(MANAGE, "restock", name="manage.py", set_up="")

    assert result.stderr == "CommandError: no such supplier\n"
    assert read(every_python, "app.log") == ["importing"]
    assert outcome(every_python) == (3, "CommandError: no such supplier")


@pytest.mark.parametrize("way", ["ini", "env.py"])
def test_alembic(sandbox, way):
    alembic = (sandbox.python, "-m", "alembic")
    sandbox.execute(*alembic, "init", "migrations")
    ini = (sandbox.work / "alembic.ini").read_text()
    ini = ini.replace("driver://user:pass@localhost/dbname", "sqlite://")
    ini = ini.replace("StreamHandler\nargs = (sys.stderr,)", "FileHandler\nargs = ('app.log', 'w')")
    if way == "ini":
        ini = ini.replace("keys = console", "keys = console, sfa")
        ini += "\n[handler_sfa]\nclass = sfa_logging.SFAExecutionHandler\n"
    else:
        script = sandbox.work / "migrations/env.py"
        ours = f"{IMPORTS}{DICT_CONFIG}\ntarget_metadata = None"
        script.write_text(script.read_text().replace("target_metadata = None", ours))
    sandbox.write("alembic.ini", ini)

    result = sandbox.execute(*alembic, "upgrade", "nowhere")

    assert "Can't locate revision" in read(sandbox, "app.log")[-1]
    assert sandbox.line()["exitCode"] == result.returncode != 0
    assert sandbox.line()["outputSummary"].startswith("Can't locate revision")


@pytest.mark.posix
def test_gunicorn_whose_worker_cannot_boot(sandbox):
    sandbox.write("gunicorn.conf.py", f"{IMPORTS}def on_starting(server): {DICT_CONFIG}")
    sandbox.write("web.py", "raise RuntimeError('no database')")
    options = ["--bind", "127.0.0.1:0", "--error-logfile", "error.log"]

    result = sandbox.execute(sandbox.python, "-m", "gunicorn", *options, "web:app")

    assert "RuntimeError: no database" in read(sandbox, "error.log")
    assert sandbox.line()["exitCode"] == result.returncode != 0
    assert "Worker failed to boot" in sandbox.line()["outputSummary"]


@pytest.mark.posix
def test_gunicorn_worker_keeps_the_apps_log(sandbox):
    app = "\nlogging.info('ready')\ndef app(environ, start_response): ..."
    sandbox.write("web.py", IMPORTS + OWN_LOGGING + DICT_CONFIG + app)
    server = sandbox.start(sandbox.python, "-m", "gunicorn", "--bind", "127.0.0.1:0", "web:app")
    wait_until(lambda: (sandbox.work / "app.log").exists() and "ready" in read(sandbox, "app.log"))

    server.send_signal(signal.SIGTERM)
    server.communicate(timeout=60)

    assert read(sandbox, "audit.log") == ["before"]
    assert outcome(sandbox) == (0, "")


@pytest.mark.parametrize(
    "arguments",
    [["-p", "Tr0ub4dor&3x"], ["--password", "Tr0ub4dor&3x"], ["--pin", "Tr0ub4dor&3x", "--x"]],
)
def test_a_usage_error_does_not_repeat_a_password(sandbox, arguments):
    code = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--pin", "--db-password", type=int)
        parser.parse_args()
    """

    sandbox.run(code, *arguments)

    assert "agent.py: error:" in sandbox.line()["outputSummary"]
    assert b"Tr0ub4dor" not in sandbox.stored_bytes()
