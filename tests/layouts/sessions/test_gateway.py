import asyncio
import logging
import re

import pytest

import sfa_logging
from tests.support.llm_calls import call, client, create, recording
from tests.support.sandbox import read_jsonl


def gateway(sessions):
    (log,) = sessions.glob("*/gateway.log")
    return log


def log_at_every_level(run):
    for level in (sfa_logging.TRACE, logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR):
        run.log(level, "said")


def levels_in(sessions):
    text = "".join(log.read_text() for log in sessions.glob("*/gateway.log"))
    return re.findall(r"^\S+ (\w+) .*: said$", text, re.MULTILINE)


@pytest.mark.parametrize(
    ("level", "count"),
    [("off", 0), ("error", 1), ("warn", 2), (None, 3), ("debug", 4), ("trace", 5)],
)
def test_the_level_decides_which_messages_are_kept(sandbox, sessions, level, count):
    with recording(sandbox, session_dir=sessions, level=level):
        log_at_every_level(sfa_logging.current_run())
    assert levels_in(sessions) == ["TRACE", "DEBUG", "INFO", "WARNING", "ERROR"][5 - count :]


def test_dict_config_can_give_the_level_and_a_formatter(sandbox, sessions):
    code = f"""
        handler = {{"class": "sfa_logging.SFASessionHandler", "directory": {str(sessions)!r}}}
        logging.config.dictConfig({{
            "version": 1,
            "formatters": {{"own": {{"format": "%(levelname)s|%(message)s"}}}},
            "handlers": {{"sessions": {{**handler, "level": "TRACE", "formatter": "own"}}}},
        }})
        run.trace("100%% fine %s", "detail")
    """
    assert sandbox.run(code).stderr == ""
    assert "\nTRACE|100% fine detail\n" in gateway(sessions).read_text()


def test_a_message_cannot_forge_a_line(sandbox, sessions):
    with recording(sandbox, session_dir=sessions):
        sfa_logging.current_run().info("one\n2026-01-01T00:00:00.000Z ERROR two\x1b[2J")
    assert "one\n    2026-01-01T00:00:00.000Z ERROR two\\x1b[2J\n" in gateway(sessions).read_text()


def test_json_messages_have_their_context(sandbox, server, sessions):
    with recording(sandbox, session_dir=sessions, format="json") as recorded:
        for _ in create("chat", client("chat", server), stream=True):
            logging.getLogger("app").warning("reading", extra={"page": 3})
    ids = {"runId": recorded.run.run_id, "sessionId": recorded.run.session_id}
    (span,) = recorded.calls
    request = {**ids, "requestId": span.attributes["requestId"], "modelId": "gpt-4o"}
    request["operation"] = "chat"
    first, _, reading, *_, ended, _ = read_jsonl(gateway(sessions))
    assert (first["message"], first["context"]) == ("Run started", ids)
    assert list(reading) == ["timestamp", "level", "message", "context"]
    assert (reading["level"], reading["context"]) == ("WARNING", {**request, "page": 3})
    assert ended["context"] == {**request, "durationMs": span.duration_ms}


def test_messages_carry_the_id_of_their_own_open_request_across_await(sandbox, server, sessions):
    log = logging.getLogger("app")

    async def read(topic):
        async with client("chat", server, is_async=True) as sdk:
            async for _ in await create("chat", sdk, topic, stream=True):
                await asyncio.sleep(0)
                log.warning("during %s", topic)
        log.warning("after %s", topic)

    async def both():
        await asyncio.gather(read("a"), read("b"))

    with recording(sandbox, session_dir=sessions) as recorded:
        asyncio.run(both())
    ids = {
        one.input["messages"][0]["content"]: one.attributes["requestId"] for one in recorded.calls
    }
    found = set(re.findall(r"(?:\[(req-\S+)\] )?app: (.*)", gateway(sessions).read_text()))
    assert found == {
        (ids["a"], "during a"),
        (ids["b"], "during b"),
        ("", "after a"),
        ("", "after b"),
    }


def test_a_call_made_while_a_stream_is_open_is_its_sibling(sandbox, server, sessions):
    with recording(sandbox, session_dir=sessions) as recorded:
        stream = create("chat", client("chat", server), stream=True)
        next(stream)
        call("chat", server)
        sfa_logging.current_run().info("between")
        list(stream)
    assert [span.parent for span in recorded.calls] == [None, None]
    first = recorded.calls[0].attributes["requestId"]
    assert f"[{first}] sfa: between" in gateway(sessions).read_text()
