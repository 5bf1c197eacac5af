"""A run's place among the agents of a session, and the variables that pass it on."""

from __future__ import annotations

import os

SESSION = "SFA_SESSION_ID"
DEPTH = "SFA_DEPTH"
CHAIN = "SFA_CALL_CHAIN"
PARENT_RUN = "SFA_PARENT_RUN_ID"
PARENT_SPAN = "SFA_PARENT_SPAN_ID"

before_export: dict[str, str | None] = {}


class Lineage:
    """Where a run comes from. `callers` is its call chain without itself."""

    def __init__(
        self,
        session_id: str,
        depth: int,
        callers: list[str],
        parent_run_id: str | None,
        parent_span_id: str | None,
    ) -> None:
        self.session_id = session_id
        self.depth = depth
        self.callers = callers
        self.parent_run_id = parent_run_id
        self.parent_span_id = parent_span_id

    @classmethod
    def from_environment(cls) -> Lineage:
        depth = os.environ.get(DEPTH, "").strip()
        callers = [name.strip() for name in os.environ.get(CHAIN, "").split(",")]
        return cls(
            os.environ.get(SESSION) or _new_uuid4(),
            int(depth) if depth.isdecimal() and len(depth) < 10 else 0,
            [name for name in callers if name],
            os.environ.get(PARENT_RUN) or None,
            os.environ.get(PARENT_SPAN) or None,
        )

    def chain_to(self, agent: str) -> list[str]:
        # The chain travels as one comma-separated variable.
        return [*self.callers, agent.replace(",", "_").replace("\0", "_")]

    def variables_for_child(
        self, agent: str, run_id: str | None, span_id: str | None
    ) -> dict[str, str | None]:
        """Return the variables that a subagent gets; None for those that it must not inherit."""
        chain = ",".join(self.chain_to(agent))
        return {
            SESSION: self.session_id,
            DEPTH: str(self.depth + 1),
            CHAIN: chain.encode("utf-8", "replace").decode(),
            PARENT_RUN: run_id,
            PARENT_SPAN: span_id,
        }


def export(variables: dict[str, str | None]) -> None:
    """Change `os.environ` in a way that `unexport` can undo."""
    for name, value in variables.items():
        before_export.setdefault(name, os.environ.get(name))
        _set_variable(name, value)


def unexport() -> None:
    while before_export:
        _set_variable(*before_export.popitem())


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _new_uuid4() -> str:
    """Importing `uuid` would take most of the time that logging a run may cost."""
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
