import datetime
import io
import json
import logging
import os
from decimal import Decimal
from pathlib import Path

import pytest
from pythonjsonlogger.core import RESERVED_ATTRS
from pythonjsonlogger.json import JsonFormatter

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


def test_a_dict_gives_the_message(log_as_json):
    message = log_as_json(lambda logger: logger.info({"message": "hello", "rows": 3}))

    assert (message["message"], message["context"]["rows"]) == ("hello", 3)


def test_the_librarys_json_options_apply_to_messages():
    record = logging.makeLogRecord({"msg": "é", "price": Decimal("1.50"), "pin": Decimal(1)})
    formatter = SFAJsonFormatter(
        json_default=lambda value: {"password": "x"} if value == 1 else float(value),
        json_indent=1,
        json_ensure_ascii=True,
    )

    text = formatter.format(record)

    assert '\n "message":"\\u00e9"' in text
    context = json.loads(text)["context"]
    assert (context["price"], context["pin"]) == (1.5, {"password": "***"})


def logged_with(formatter, **meta):
    """Return one invocation's line from a handler with the formatter, and from one without."""
    with capture_runs() as captured:
        plain = Path(captured.history.path)
        formatted = plain.with_name("formatted.jsonl")
        del os.environ["SFA_LOG_FILE"]
        SFAExecutionHandler(formatted).setFormatter(formatter)
        with invocation({"é": float("inf")}, meta=meta):
            pass
        return [path.read_text(encoding="utf-8") for path in (formatted, plain)]


@pytest.mark.parametrize(
    "meta", [{}, {"exitCode": 1, "text": "\u2028\ud800", "in": [{"agent": float("nan")}]}]
)
def test_the_library_writes_the_same_line_as_the_default(monkeypatch, meta):
    written, jsonify = [], JsonFormatter.jsonify_log_record
    monkeypatch.setattr(
        JsonFormatter, "jsonify_log_record", lambda *both: written.append(1) or jsonify(*both)
    )

    formatted, plain = logged_with(SFAJsonFormatter(), **meta)

    assert formatted == plain
    assert len(written) == 2  # the invocation's line, and the block's


def test_the_librarys_options_apply_to_the_line():
    formatter = SFAJsonFormatter(
        "%(levelname)s %(message)s",
        static_fields={"team": "search", "api_key": "x"},
        rename_fields={"levelname": "severity"},
        json_default=float,
        json_serializer=lambda data, **options: json.dumps(data, sort_keys=True).encode(),
    )

    formatted, plain = logged_with(formatter, price=Decimal("1.50"), day=datetime.date(2026, 2, 21))

    added = {"severity": "INFO", "team": "search", "api_key": "***"}
    assert formatted == json.dumps({**json.loads(plain), **added}, sort_keys=True) + "\n"
    assert json.loads(formatted)["meta"] == {"price": 1.5, "day": "2026-02-21"}


@pytest.mark.warns("would break the line", "more than one line")
@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("json_indent", 2),
        ("prefix", "sfa: "),
        ("rename_fields", {"exitCode": "status"}),
        ("static_fields", {"agent": "other"}),
        ("json_serializer", lambda data, **options: json.dumps(data, indent=2)),
    ],
)
def test_an_option_that_would_break_the_line_is_refused_by_name(capsys, option, value):
    formatted, plain = logged_with(SFAJsonFormatter(**{option: value}))

    assert formatted == plain
    assert option in capsys.readouterr().err
