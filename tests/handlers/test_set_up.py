"""However logging is configured, there is one line, and the app's own logging is unchanged."""

import json
import logging.handlers
import os

import pytest

import sfa_logging
from sfa_logging._masking.text import has_hint
from tests.support.sandbox import SET_UP, read_jsonl

DISTURBANCES = {
    "twice": SET_UP,
    "configure too": "sfa_logging.configure()",
    "another dictConfig": "logging.config.dictConfig({'version': 1})",
    "basicConfig": "logging.basicConfig(force=True)",
    "disable": "logging.disable()",
    "shutdown": "logging.shutdown()",
    "no propagation": "run.logger.propagate = False; run.logger.handlers.clear()",
    "collected": "run.logger.handlers.clear(); import gc; gc.collect()",
}


@pytest.mark.parametrize("disturbance", DISTURBANCES.values(), ids=list(DISTURBANCES))
def test_one_line_at_the_real_end(sandbox, disturbance):
    result = sandbox.run(f"{disturbance}\nrun.set_output('at the end')\nexit(3)")

    line = sandbox.line()
    assert (line["outputSummary"], line["exitCode"], result.stderr) == ("at the end", 3, "")


def test_it_is_a_rotating_file_handler():
    assert issubclass(sfa_logging.SFAExecutionHandler, logging.handlers.RotatingFileHandler)
    assert issubclass(sfa_logging.Run, logging.LoggerAdapter)
    assert "root" not in json.loads(json.dumps(sfa_logging.SFA_CONFIG))


def test_without_a_handler_all_works_and_nothing_is_written(sandbox):
    result = sandbox.run(
        """
        import os, sfa_logging
        before = dict(os.environ)
        run = sfa_logging.current_run()
        run.set_agent("quiet"); run.set_input(1); run.meta["a"] = 1; run.edge("a", "b")
        with sfa_logging.invocation(), run.node("n"), run.llm("m") as call:
            call.set_output("x", cost=1)
        assert run.child_env()["SFA_CALL_CHAIN"] == "quiet" and os.environ == before
        """,
        set_up="",
    )

    assert (result.returncode, result.stderr, sandbox.stored_bytes()) == (0, "", b"")


def test_nothing_touches_the_disk_before_exit(sandbox):
    sandbox.run(
        f"import os; run.error('x'); run.set_output(os.path.exists({str(sandbox.log.parent)!r}))"
    )

    assert sandbox.line()["outputSummary"] == "false"


def test_closed_handler_is_replaced_and_open_ones_all_write(sandbox):
    sandbox.run(
        """
        from sfa_logging import SFAExecutionHandler
        SFAExecutionHandler("closed.jsonl").close()
        SFAExecutionHandler("first.jsonl")
        SFAExecutionHandler("second.jsonl")
        SFAExecutionHandler("./sub/../second.jsonl")
        """,
        set_up="",
        env={"SFA_LOG_FILE": None},
    )

    counts = {path.name: len(read_jsonl(path)) for path in sandbox.work.glob("*.jsonl")}
    assert counts == {"first.jsonl": 1, "second.jsonl": 1}


INI = """\
[loggers]
keys=root
[handlers]
keys=sfa
[formatters]
keys=json,text
[logger_root]
level=INFO
handlers=sfa
[handler_sfa]
class=sfa_logging.SFAExecutionHandler
args=('from-ini.jsonl', 'a', 1000000, 2)
kwargs={{'agent': 'from-ini', 'version': '2.0'}}
formatter={formatter}
[formatter_json]
class=sfa_logging.SFAJsonFormatter
[formatter_text]
format=%(asctime)s %(message)s
"""


@pytest.mark.parametrize("formatter", ["", "json", "text"])
def test_ini_file_and_extras_without_an_import(sandbox, formatter):
    sandbox.write("logging.ini", INI.format(formatter=formatter))

    sandbox.run(
        """
        import logging.config
        logging.config.fileConfig("logging.ini")
        logging.info("start", extra={"inputSummary": "task", "meta": {"a": 1}})
        logging.getLogger("deep").info("end", extra={"outputSummary": [1], "meta": {"b": 2}})
        """,
        set_up="",
        env={"SFA_LOG_FILE": None},
    )

    (line,) = read_jsonl(sandbox.work / "from-ini.jsonl")
    wanted = {"agent": "from-ini", "version": "2.0", "inputSummary": "task", "outputSummary": "[1]"}
    assert line == {**line, **wanted, "meta": {"a": 1, "b": 2}}


def test_behind_a_queue_handler(sandbox):
    sandbox.run(
        """
        import logging.handlers, queue, sfa_logging
        records = queue.Queue()
        listener = logging.handlers.QueueListener(records, sfa_logging.SFAExecutionHandler())
        logging.root.addHandler(logging.handlers.QueueHandler(records))
        listener.start()
        logging.warning("done", extra={"outputSummary": "queued"})
        listener.stop()
        """,
        set_up="",
    )

    assert sandbox.line()["outputSummary"] == "queued"


@pytest.mark.parametrize(
    "add_ours",
    ["logging.root.addHandler(sfa_logging.SFAExecutionHandler())", "sfa_logging.configure()"],
)
def test_apps_own_file_goes_on_whole(sandbox, add_ours):
    sandbox.run(
        f"""
        import logging, sfa_logging
        logging.basicConfig(filename="app.log", filemode="w", level=10, format="%(message)s")
        logging.info("before")
        {add_ours}
        sfa_logging.current_run().set_input("private")
        sfa_logging.current_run().debug("after")
        """,
        set_up="",
    )

    assert (sandbox.work / "app.log").read_text() == "before\nafter\n"
    assert sandbox.line()["inputSummary"] == "private"


def test_later_basic_config_still_works(sandbox):
    result = sandbox.run(
        """
        logging.basicConfig(level=1, format="%(agent)s %(filename)s:%(lineno)d %(levelname)s")
        run.info("one")
        run.trace("two")
        """,
        env={"SFA_LOGGING_RESULTDIR": "results"},
    )

    assert result.stderr == "agent agent.py:7 INFO\nagent agent.py:8 TRACE\n"


def test_last_resort_prints_each_warning_once(sandbox):
    result = sandbox.run("""
        run.warning("own")
        run.info("quiet")
        logging.root.addHandler(sfa_logging.SFAResultHandler("results"))
        run.warning("past two of ours")
        logging.getLogger("library").error("other")
    """)

    assert result.stderr == "own\npast two of ours\nother\n"


def test_error_of_the_app_explains_a_failure(sandbox):
    sandbox.run("""
        logging.root.addHandler(sfa_logging.SFAExecutionHandler())
        try:
            {}["user"]
        except KeyError:
            logging.getLogger("app").exception("lookup failed")
        exit(1)
    """)

    assert sandbox.line()["outputSummary"] == "lookup failed: KeyError: 'user'"


def test_filters_and_formatters_apply_to_the_record(sandbox):
    sandbox.run("""
        handler = run.logger.handlers[0]
        handler.addFilter(lambda record: record.inputSummary != "noise")
        handler.setFormatter(logging.Formatter('{"short":"%(inputSummary)s %(exitCode)d"}'))
        with sfa_logging.invocation("noise"):
            run.set_input("kept")
    """)

    assert sandbox.line() == {"short": "kept 0"}


@pytest.mark.parametrize(
    "call",
    [
        "SFAExecutionHandler(maxBytes=-1)",
        "SFAExecutionHandler(backupCount='many')",
        "SFAExecutionHandler(encoding='latin-1')",
        "SFAExecutionHandler(mode='r')",
        "SFAExecutionHandler(filename=3)",
        "SFAExecutionHandler(secret_patterns=['('])",
        "SFAExecutionHandler(record='perhaps')",
        "SFAResultHandler()",
        "configure(resultdirectory='x')",
        "configure(level='loud')",
    ],
)
def test_mistake_in_code_raises_at_set_up(sandbox, call):
    result = sandbox.run(f"import sfa_logging; sfa_logging.{call}", set_up="")

    assert result.stderr.splitlines()[-1].startswith(("ValueError", "TypeError"))
    assert sandbox.lines() == []


ARGPARSE = """
import argparse, sfa_logging
parser = argparse.ArgumentParser()
parser.add_argument("rest", nargs="*")
parser.add_argument("--include", default="the app's own")
sfa_logging.add_arguments(parser)
args = parser.parse_args()
sfa_logging.configure(args, agent="parsed", result_dir="results")
print(args.include)
"""


@pytest.mark.parametrize(
    ("arguments", "variable", "is_logged"),
    [
        (["--no-log"], "", False),
        (["--no-lo"], "", False),
        (["--", "--no-log"], "", True),
        ([], "1", False),
        ([], "TRUE", False),
        ([], " yes", False),
        ([], "0", True),
    ],
)
def test_suppression(sandbox, arguments, variable, is_logged):
    result = sandbox.run(ARGPARSE, *arguments, set_up="", env={"SFA_NO_LOG": variable})

    assert (result.stdout, result.stderr) == ("the app's own\n", "")
    assert sandbox.log.parent.exists() == (sandbox.work / "results").exists() == is_logged


def test_no_log_stays_in_the_arguments(sandbox):
    result = sandbox.run(
        "import sys\nwith sfa_logging.invocation(): print(sys.argv[1:])", "--no-log"
    )

    assert (result.stdout, sandbox.lines()) == ("['--no-log']\n", [])


def test_configure_keeps_a_handler_that_is_already_set_up(sandbox):
    sandbox.run(
        """
        import sfa_logging
        own = sfa_logging.SFAExecutionHandler("own.jsonl")
        assert sfa_logging.configure(agent="renamed") is own
        """,
        set_up="",
        env={"SFA_LOG_FILE": None},
    )

    assert [line["agent"] for line in read_jsonl(sandbox.work / "own.jsonl")] == ["renamed"]
    assert sandbox.stored_bytes() == b""


@pytest.mark.parametrize("key", [None, "sk-proj-a8Fk2LmQ9xZt4VbN7cRw1YhJ"], ids=["no key", "key"])
def test_a_run_that_does_not_record_imports_little(every_python, key):
    every_python.env.update(dict.fromkeys(filter(has_hint, os.environ)), OPENAI_API_KEY=key)
    result = every_python.run(
        """
        import atexit, json, logging.config, sys
        before = set(sys.modules)
        atexit.register(lambda: print(*set(sys.modules) - before))
        import sfa_logging
        logging.config.dictConfig(sfa_logging.SFA_CONFIG)
        run = sfa_logging.current_run()
        run.set_input({"task": "review"}); run.set_output("done"); run.meta["files"] = 3
        """,
        set_up="",
    )

    imported = set(result.stdout.split())
    ours = {name.removeprefix("sfa_logging.") for name in imported if name.startswith("sfa_")}
    assert imported - {"sfa_logging"} - {f"sfa_logging.{name}" for name in ours} <= {
        *("__future__", "gc")
    }
    assert ours == {
        "sfa_logging",
        *("_base", "_base.files", "_base.runtime", "_base.settings", "_base.text"),
        *("_masking", "_masking.text", "_masking.values"),
        *("_execution_handler", "_adapter", "_program", "_process", "_writing"),
    }


@pytest.mark.parametrize(
    "formatter",
    [
        "logging.Formatter('%(asctime)s [%(agent)s] %(message)s')",
        "type('Colour', (logging.Formatter,), {})()",
        "logging.Formatter('%(request_id)s')",
    ],
)
@pytest.mark.warns("handler's formatter")
def test_formatter_for_the_apps_messages_does_not_replace_the_line(sandbox, formatter):
    sandbox.run(f"run.logger.handlers[0].setFormatter({formatter})")

    assert sandbox.line()["exitCode"] == 0


def test_later_set_up_keeps_what_it_does_not_mention(sandbox):
    result = sandbox.run(
        """
        import os, sfa_logging
        sfa_logging.SFAExecutionHandler("mine.jsonl", backupCount=9, export_env=False)
        handler = sfa_logging.configure(max_size_mb=1)
        print(handler.maxBytes, handler.backupCount, "SFA_DEPTH" in os.environ)
        """,
        set_up="",
        env={"SFA_LOG_FILE": None},
    )

    assert (result.stdout, len(read_jsonl(sandbox.work / "mine.jsonl"))) == ("1048576 9 False\n", 1)


def test_extras_sent_through_a_run_fill_its_line_whatever_the_level_or_thread(sandbox):
    sandbox.run("""
        import copy, threading
        with sfa_logging.invocation() as call:
            log = lambda: call.warning("done", extra={"outputSummary": "call"})
            thread = threading.Thread(target=log)
            thread.start(), thread.join()
        run.debug("done", extra={"meta": {"a": 1}})
        copy.copy(run.meta)["a"] = 2
    """)

    assert [(line["outputSummary"], line.get("meta")) for line in sandbox.lines()] == [
        ("call", None),
        ("", {"a": 1}),
    ]


def test_trace_is_a_level_name_in_a_config(sandbox):
    code = SET_UP.replace(
        "logging.config.dict",
        "sfa_logging.SFA_CONFIG['handlers']['sfa']['level'] = 'TRACE'\nlogging.config.dict",
    )

    assert (sandbox.run(code, set_up="").stderr, len(sandbox.lines())) == ("", 1)


def test_a_record_factory_may_set_the_same_attributes_as_the_run(sandbox):
    result = sandbox.run("""
        plain = logging.getLogRecordFactory()
        def factory(*arguments):
            record = plain(*arguments)
            record.sessionId = record.runId = "the app's"
            return record
        logging.setLogRecordFactory(factory)
        logging.basicConfig(format="%(sessionId)s %(agent)s %(funcName)s %(message)s")
        run.warning("careful")
        logging.getLogger("sfa").warning("done", extra={"agent": "me", "outputSummary": "found"})
    """)

    assert result.stderr == "the app's agent <module> careful\nthe app's me <module> done\n"
    assert sandbox.line()["outputSummary"] == "found"
