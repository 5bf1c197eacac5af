"""The program may use up its descriptors, or close ours and use their numbers again."""

import os

import pytest

USE_UP = """
    import os, resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    def use_up():
        while True:
            os.open(os.devnull, os.O_RDONLY)
"""


def test_agent_that_dies_of_too_many_open_files(every_python):
    result = every_python.run(USE_UP + "    use_up()")

    line = every_python.line()
    assert line["exitCode"] == result.returncode == 1
    assert "Too many open files" in line["outputSummary"]


def test_server_without_a_descriptor_logs_every_call(sandbox):
    result = sandbox.run(
        USE_UP
        + """
    from sfa_logging import invocation
    for number in range(3):
        with invocation(f"call {number} with token=abcdefgh12345678") as call:
            try:
                use_up()
            except OSError as error:
                with run.tool("apologise"):
                    call.error("no room")
                    call.fail(error)
    """
    )

    assert result.returncode == 0, result.stderr
    assert [(line["inputSummary"], line["exitCode"]) for line in sandbox.lines()] == [
        *((f"call {number} with token=***", 1) for number in range(3)),
        ("", 0),
    ]


def test_files_that_take_our_numbers_are_left_alone(sandbox):
    sandbox.run("""
        import os
        os.closerange(3, 256)
        files = [open(f"own{number}", "w") for number in range(5)]
        for file in files:
            file.write("written at the very end")
    """)

    assert sandbox.line()["exitCode"] == 0
    assert {path.read_text() for path in sandbox.work.glob("own*")} == {"written at the very end"}


@pytest.mark.warns("the program has closed it")
@pytest.mark.parametrize("is_stderr", [True, False])
def test_a_log_that_is_a_descriptor_never_leads_into_another_file(sandbox, is_stderr):
    reader, writer = os.pipe()
    number = 2 if is_stderr else writer
    with open(reader), open(writer):
        result = sandbox.run(
            f"""
            import os
            own = os.open("own", os.O_CREAT | os.O_WRONLY)
            os.dup2(own, {number}, inheritable=False)  # as `open` does when the number is free
            """,
            env={"SFA_LOG_FILE": f"/dev/fd/{number}"},
            pass_fds=[writer],
        )

    assert (result.returncode, (sandbox.work / "own").read_text()) == (0, "")


def test_first_use_of_a_name_when_no_descriptor_is_left(every_python):
    result = every_python.run(
        USE_UP
        + """
    try:
        use_up()
    except OSError:
        with sfa_logging.invocation("late"):
            pass
    """
    )

    assert (result.stderr, every_python.lines()[0]["inputSummary"]) == ("", "late")
