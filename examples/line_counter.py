"""A subagent: counts the lines and functions of the Python files in a folder."""

import ast
import json
import logging.config
import sys
from pathlib import Path

import sfa_logging

__version__ = "1.0.0"

logging.config.dictConfig(sfa_logging.SFA_CONFIG)
run = sfa_logging.current_run()
run.set_agent("line-counter")

folder = Path(sys.argv[1])
sources = [path.read_text(encoding="utf-8") for path in sorted(folder.rglob("*.py"))]
if not sources:
    sys.exit(f"no Python files in {folder}")

nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
counts = {
    "lines": sum(source.count("\n") for source in sources),
    "functions": sum(isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) for node in nodes),
}
run.meta["files"] = len(sources)
run.set_output(counts)
print(json.dumps(counts))
