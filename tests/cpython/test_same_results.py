"""CPython's own tests give the same results under `sfa-log python`, with recording on."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.cpython
RUNNER = Path(__file__).with_name("outcomes.py")


@pytest.mark.parametrize("topic", ["exceptions", "sys", "logging", "threading", "atexit"])
def test_same_results(every_python, topic):
    box, module = every_python, f"test_{topic}"
    if box.execute(box.python, "-c", f"import test.{module}").returncode:
        pytest.skip("this Python comes without its tests")

    def outcomes(*launcher, **env):
        result = box.execute(box.python, *launcher, RUNNER, module, "out", env=env, timeout=900)
        assert result.returncode == 0, result.stderr
        return json.loads((box.work / "out").read_text()), result.stderr

    alone, _ = outcomes()
    logged, report = outcomes("-m", "sfa_logging", "python", SFA_LOGGING_RECORD=1)

    assert "ok" in alone.values()
    assert logged == alone, report
    line = box.line()
    assert (line["exitCode"], [path.stem for path in box.journals()]) == (
        0,
        [line["meta"]["runId"]],
    )
    print(len(alone), "tests")
