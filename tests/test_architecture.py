import ast
import inspect

import pytest

import sfa_logging
import sfa_logging.testing
from sfa_logging._cli.main import COMMANDS
from tests.support.sandbox import ROOT

LAYERS = ["_base", "_storage", "_recording", "_outputs", "_reading"]
PACKAGE = ROOT / "sfa_logging"


def imports_of(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from ((path.name, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)


@pytest.mark.parametrize("index", range(len(LAYERS) - 1), ids=LAYERS[:-1])
def test_imports_point_one_way(index):
    later = tuple(f"sfa_logging.{layer}" for layer in LAYERS[index + 1 :])

    assert [item for item in imports_of(PACKAGE / LAYERS[index]) if item[1].startswith(later)] == []


@pytest.mark.parametrize("layout", ["results", "sessions", "checkpoints"])
def test_no_layout_knows_another(layout):
    prefix = "sfa_logging._layouts."
    imported = [name for _, name in imports_of(PACKAGE / "_outputs/layouts" / layout)]

    assert {name.split(".")[3] for name in imported if name.startswith(prefix)} == {"base", layout}


def public_names(owner):
    return sorted(name for name in vars(owner) if not name.startswith("_"))


def test_public_surface():
    """Each of these is a promise. Add to them with care, and never take one away."""
    assert " ".join(sorted(sfa_logging.__all__)) == (
        "Entry History Run RunCheckpoint SFACheckpointHandler SFAExecutionHandler SFAJsonFormatter "
        "SFAResultHandler SFASessionHandler SFA_CONFIG TRACE add_arguments configure current_run "
        "invocation"
    )
    assert sfa_logging.testing.__all__ == ["CapturedRuns", "capture_runs"]
    assert " ".join(COMMANDS) == (
        "list tail tree stats path run python show render du prune requests resend bundle "
        "report export"
    )
    assert " ".join(public_names(sfa_logging.Run)) == (
        "artifact call_chain child_env depth edge fail llm log meta node process run_id session_id "
        "set_agent set_input set_output set_spec step suppress tool trace"
    )
    assert " ".join(inspect.signature(sfa_logging.SFAExecutionHandler).parameters) == (
        "filename mode maxBytes backupCount encoding delay errors agent version secrets "
        "secret_patterns lock_writes record exit_hooks signals export_env"
    )
    assert (
        " ".join(public_names(sfa_logging.History))
        == "find last load resolve_session skipped_lines tree"
    )


@pytest.mark.parametrize("name", [name for name in sfa_logging.__all__ if not name.isupper()])
def test_public_name_has_a_docstring(name):
    assert getattr(sfa_logging, name).__doc__
