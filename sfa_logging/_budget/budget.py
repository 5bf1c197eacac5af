"""A limit on what the LLM calls of a whole tree of processes may cost, or on their number."""

from __future__ import annotations

import os
from contextlib import ExitStack

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import warn
from sfa_logging._base.ledger import Ledger, Note
from sfa_logging._base.process_wide import Patches
from sfa_logging._journal.usage import format_cost
from sfa_logging._run.program import main_state

VARIABLE = "SFA_BUDGET"  # the folders of the ledgers, the outermost first


class _Account:
    def __init__(self, folder: str) -> None:
        self.limits: Note = {}
        self.calls, self.cost, self.has_warned = 0, 0.0, False
        self.ledger = Ledger(folder, self._add)

    def _add(self, note: Note) -> None:
        self.limits = note.get("limits", self.limits)
        self.calls += note.get("calls", 0)
        self.cost += note.get("cost", 0)
        self.has_warned |= "unpriced" in note

    def why_closed(self) -> str | None:
        calls, cost, run_id = map(self.limits.get, ("maxCalls", "maxCostUsd", "runId"))
        if calls is not None and self.calls >= calls:
            spent, flag = f"{calls} call{'' if calls == 1 else 's'} (maxCalls)", "--max-calls N"
        elif cost is not None and round(self.cost, 12) >= cost:
            spent, flag = f"{format_cost(cost)} (maxCostUsd)", "--max-cost USD"
        else:
            return None
        return (
            f"the budget of {spent} is used up. To go on from here, paying only for new calls:"
            f" sfa-log replay {run_id} --live {flag}"
        )


class Budget:
    """The budgets of this process's callers, and its own if its settings name other limits."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._accounts = [_Account(one) for one in os.environ.get(VARIABLE, "").split("\n") if one]

    def __bool__(self) -> bool:
        return bool(self._accounts)

    def follow_settings(self) -> None:
        limits = {key: settings.get(key) for key in ("maxCalls", "maxCostUsd")}
        own = next((one for one in self._accounts if one.ledger.is_first), None)
        for account in self._accounts:
            with account.ledger.alone():
                # A subagent has the same settings as its caller, and shares that budget.
                if not own and limits.items() <= account.limits.items():
                    return
        if not own and set(limits.values()) != {None}:
            self._accounts.append(own := _Account(""))
            folders = "\n".join(one.ledger.folder for one in self._accounts)
            self._patches.set_item(os.environ, VARIABLE, folders)
        if own:
            own.ledger.write(limits={**limits, "runId": main_state().run_id})

    def admit(self) -> str | None:
        """Count a call that is about to be sent, or return why it must not be."""
        with ExitStack() as stack:
            for account in self._accounts:
                stack.enter_context(account.ledger.alone())
            if cause := next(filter(None, (one.why_closed() for one in self._accounts)), None):
                return cause
            for account in self._accounts:
                account.ledger.write(calls=1)
        return None

    def charge(self, what: str, cost: float | None) -> None:
        for account in self._accounts:
            with account.ledger.alone():
                if cost is not None:
                    account.ledger.write(cost=cost)
                elif account.limits.get("maxCostUsd") is not None and not account.has_warned:
                    account.ledger.write(unpriced=True)
                    warn(
                        f"maxCostUsd cannot see a call to {what}, which has no known price;"
                        " set `prices`, or maxCalls",
                        topic="unpriced",
                    )

    def after_fork(self) -> None:
        for account in self._accounts:
            account.ledger.after_fork()
