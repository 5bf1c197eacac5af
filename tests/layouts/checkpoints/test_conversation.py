import pytest

ASK = """
def ask(*said, reply=None):
    messages = [dict(zip(("role", "content"), text.split(":"))) for text in said]
    try:
        with run.llm("m", request={"messages": messages}) as call:
            call.set_output(reply or 1 / 0)
    except ZeroDivisionError:
        pass
"""


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        (
            "ask('user:go', reply='a'); ask('user:go', 'assistant:a', 'user:go', reply='a')",
            ["go", "a", "go", "a"],
        ),
        (
            "ask('system:s1', 'user:q', reply='a');"
            "ask('system:s2', 'user:q', 'assistant:a', 'user:r', reply='b')",
            ["s1", "q", "a", "s2", "r", "b"],
        ),
        (
            "ask('user:more', reply='a'); ask('assistant:a', 'user:more', reply='b')",
            ["more", "a", "more", "b"],
        ),
        (
            "ask('user:q'); ask('user:q', reply='a')",
            ["q", "ZeroDivisionError: division by zero", "a"],
        ),
        (
            "mine = sfa_logging.RunCheckpoint(); mine.log_llm_message('user', 'q');"
            "ask('user:q', reply='a'); mine.log_llm_message('assistant', 'a')",
            ["q", "a"],
        ),
    ],
    ids=["said twice", "new instructions", "sliding window", "retry", "also logged by hand"],
)
def test_each_message_appears_once(sandbox, checkpoints, calls, expected):
    assert sandbox.run(ASK + calls).stderr == ""
    assert [row["content"] for row in checkpoints.all()[0].messages] == expected
