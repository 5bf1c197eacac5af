import csv
import shutil
from xml.etree import ElementTree

from tests.support.checkpoints import FILES, Checkpoint
from tests.support.sandbox import ROOT


def test_the_backtest_agent_leaves_a_full_checkpoint(sandbox):
    script = shutil.copy(ROOT / "examples" / "backtest_agent.py", sandbox.work)
    result = sandbox.execute(sandbox.python, script, "--days", "200", "--run-id", "trial")
    checkpoint = Checkpoint(sandbox.work / "checkpoints" / "trial")
    assert (result.returncode, result.stderr) == (0, "")
    assert checkpoint.names == FILES
    assert "(none)" not in "".join(checkpoint.sections.values())
    assert checkpoint.sections["BACKTEST LOG"] == result.stdout + "\n"
    assert [row["role"] for row in checkpoint.messages] == ["user", "assistant"] * 4
    rows = list(csv.DictReader((checkpoint.path / "artifacts/equity.csv").read_text().splitlines()))
    assert len(rows) == 200
    assert f": {rows[-1]['equity']}, against {rows[-1]['price']}" in sandbox.line()["outputSummary"]
    assert len(ElementTree.parse(checkpoint.path / "artifacts/equity.svg").getroot()) == 2
