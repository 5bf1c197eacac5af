import datetime
import io
import json
import logging

import pytest
from pythonjsonlogger.core import RESERVED_ATTRS

from sfa_logging import SFAExecutionHandler, SFAJsonFormatter, current_run, invocation
from sfa_logging.testing import capture_runs


@pytest.fixture
def log_as_json():
    def log_as_json(action, formatter=None):
        handler = logging.StreamHandler(io.StringIO())
        handler.setFormatter(formatter or SFAJsonFormatter())
        logger = logging.Logger("app")
        logger.addHandler(handler)
        action(logger)
        (line,) = handler.stream.getvalue().splitlines()
        return json.loads(line, parse_constant=pytest.fail)

    return log_as_json


def test_message_on_any_handler(log_as_json):
    extra = {"day": datetime.date(2026, 2, 21), "odd": {(1,): float("nan")}, "password": "x"}

    with capture_runs():
        run = current_run()
        message = log_as_json(lambda logger: logger.warning("a %s", "token=abcd1234", extra=extra))
        ids = {"runId": run.run_id, "sessionId": run.session_id}

    assert list(message) == ["timestamp", "level", "message", "context"]
    assert (message["level"], message["message"]) == ("WARNING", "a token=***")
    assert message["context"] == {
        **ids,
        "day": "2026-02-21",
        "odd": {"[1]": None},
        "password": "***",
    }


def test_traceback_and_the_librarys_options(log_as_json):
    formatter = SFAJsonFormatter(
        "%(name)s",
        reserved_attrs=[*RESERVED_ATTRS, "user"],
        static_fields={"app": 1},
        rename_fields={"level": "severity"},
    )

    message = log_as_json(
        lambda logger: logger.error("failed", exc_info=KeyError("x"), extra={"user": 1}), formatter
    )

    assert (message["name"], message["app"], message["severity"]) == ("app", 1, "ERROR")
    assert message["context"]["exc_info"] == "KeyError: 'x'"
    assert "user" not in message["context"]


def test_gives_the_same_line_as_the_default():
    with capture_runs() as captured:
        handler, formatted = SFAExecutionHandler(), []
        handler.addFilter(lambda record: not formatted.append(SFAJsonFormatter().format(record)))
        with invocation({"é": float("inf")}, meta={"exitCode": 1, "text": "\u2028"}):
            pass

    with open(captured.history.path, encoding="utf-8") as log:
        assert log.read() == "".join(line + "\n" for line in formatted)
