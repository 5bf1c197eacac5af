"""Every Python in a scratch copy runs our `sitecustomize`, however old it is."""

import ast
import sys

from tests.support.sandbox import ROOT

STARTUP = ROOT / "sfa_logging/_scratch/startup"


def test_it_has_no_syntax_that_python_2_lacks():
    nodes = ast.walk(ast.parse((STARTUP / "sitecustomize.py").read_text(encoding="utf-8")))
    newer = (ast.JoinedStr, ast.AnnAssign, ast.NamedExpr, ast.FunctionDef)  # with its annotations
    assert [node for node in nodes if isinstance(node, newer)] == []


def test_an_old_python_gets_no_guard_but_still_runs_the_users_own(sandbox):
    sandbox.write("own/sitecustomize.py", "print('own')")
    code = f"""
        import sys
        sys.version_info = (2, 7)
        sys.path[:0] = [{str(STARTUP)!r}, "own"]
        import sitecustomize
        print("_sfa_folder_guard" in sys.modules)
    """
    result = sandbox.execute(sys.executable, "-S", sandbox.write("old.py", code))
    assert (result.stdout, result.stderr) == ("own\nFalse\n", "")
