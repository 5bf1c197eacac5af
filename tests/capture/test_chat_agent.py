import sfa_logging
from tests.support.llm_server import Reply
from tests.support.sandbox import ROOT


def test_the_example_uses_its_tool_and_gives_the_same_answer_under_replay(sandbox, server):
    sandbox.write("notes.txt", "It counts sheep.")
    paths = ("notes.txt", "../logs", ".")
    server.script(Reply(tool_calls=[("read", {"path": path}) for path in paths]), "Sheep.")
    command = sandbox.python, ROOT / "examples" / "chat_agent.py", "--model", "local", "What?"
    first = sandbox.execute(*command, env={"SFA_LOGGING_RECORD": 1})
    assert (first.stdout, first.stderr) == ("Sheep.\n", "")
    run = sfa_logging.History(sandbox.log).load(sandbox.line()["meta"]["runId"])
    assert [call.parent.iteration for call in run.calls] == [1, 2]
    assert [tool.output for tool in run.tool_calls] == ["It counts sheep.", None, "notes.txt"]

    second = sandbox.execute(*command, env={"SFA_REPLAY": run.run_id, "OPENAI_API_KEY": None})
    assert (second.stdout, second.stderr, len(server.requests)) == ("Sheep.\n", "", 2)
