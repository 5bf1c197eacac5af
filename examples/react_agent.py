"""A ReAct agent that explains a Python function, with real tools and no key or network.

    python examples/react_agent.py fit_meta sfa_logging --results results

`decide` stands where a model would: it picks the next tool by fixed rules from what was observed.
"""

import argparse
import ast
import re
import sys
from pathlib import Path
from typing import Any

import sfa_logging

MAX_ITERATIONS = 5
run = sfa_logging.current_run()


@run.tool("search")
def search(pattern: str, folder: str) -> list[str]:
    return [
        f"{path}:{number}"
        for path in sorted(Path(folder).rglob("*.py"))
        for number, line in enumerate(path.read_text(encoding="utf-8").split("\n"), 1)
        if re.search(pattern, line)
    ]


@run.tool("read_docstring")
def read_docstring(path: str, function: str) -> str:
    for node in ast.walk(ast.parse(Path(path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.FunctionDef) and node.name == function:
            return (ast.get_docstring(node) or "It has no docstring.").partition("\n")[0]
    raise LookupError(f"{function} is not in {path}")


def decide(function: str, folder: str, seen: list[Any]) -> tuple[str, Any, dict[str, str]]:
    """Return a thought, the next tool (None when done) and its arguments."""
    name = re.escape(function)
    match seen:
        case []:
            return "Find the definition", search, {"pattern": rf"def {name}\(", "folder": folder}
        case [[place, *_]]:
            path = place.rpartition(":")[0]
            return (
                f"It is at {place}; read it",
                read_docstring,
                {"path": path, "function": function},
            )
        case [_, _]:
            return (
                "See who calls it",
                search,
                {"pattern": rf"(?<!def )\b{name}\(", "folder": folder},
            )
    return "There is nothing more to look up", None, {}


@run.node("research", type="react", max_iterations=MAX_ITERATIONS, tools=[search, read_docstring])
def research(function: str, folder: str) -> list[Any]:
    seen: list[Any] = []
    for _ in range(MAX_ITERATIONS):
        thought, tool, arguments = decide(function, folder, seen)
        with run.step(thought):
            if tool is None:
                break
            seen.append(tool(**arguments))
    return seen


@run.node("write", type="template")
def write(function: str, places: list[str], purpose: str, callers: list[str]) -> str:
    return f"{function} ({places[0]}): {purpose} Called from: {', '.join(callers) or 'nowhere'}."


def main() -> None:
    parser = argparse.ArgumentParser(description="Explain a Python function.")
    parser.add_argument("function")
    parser.add_argument("folder")
    parser.add_argument("--results", metavar="DIR", help="also write a result folder")
    args = parser.parse_args()
    sfa_logging.configure(agent="explainer", version="1.0.0", record=True, result_dir=args.results)
    run.set_input(args.function)
    run.set_spec({"goal": f"Explain the function {args.function}"})

    seen = research(args.function, args.folder)
    if not seen[0]:
        sys.exit(f"{args.function} is not defined in {args.folder}")
    run.edge("research", "write", outcome="found")
    answer = write(args.function, *seen)
    run.set_output(answer)
    print(answer)


if __name__ == "__main__":
    main()
