import pytest


@pytest.mark.warns("cannot write")
@pytest.mark.parametrize("is_on", [False, True])
def test_debug_prints_the_traceback_of_each_failure(sandbox, is_on):
    sandbox.log.mkdir(parents=True)

    result = sandbox.run(
        "with sfa_logging.invocation(): pass", env={"SFA_LOGGING_DEBUG": int(is_on)}
    )

    assert (result.returncode, result.stderr.count("[sfa] warning")) == (0, 1)
    assert result.stderr.count("Traceback (most recent call last)") == (2 if is_on else 0)


@pytest.mark.parametrize("is_on", [False, True])
def test_debug_prints_the_traceback_of_a_command(sandbox, is_on):
    sandbox.log.mkdir(parents=True)

    result = sandbox.cli("list", env={"SFA_LOGGING_DEBUG": int(is_on)})

    assert (result.returncode, "Traceback" in result.stderr) == (1, is_on)
