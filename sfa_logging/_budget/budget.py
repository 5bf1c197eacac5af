"""A limit on what the LLM calls of a whole tree of processes may cost, or on their number.

Each budget is a ledger that the processes of the tree share. A call is counted before it is sent,
and its cost is added when it ends.
"""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.diagnostics import ErrorBoundary, warn
from sfa_logging._base.ledger import Ledger, Note
from sfa_logging._base.process_wide import Patches
from sfa_logging._journal.usage import format_cost
from sfa_logging._run.program import main_state

VARIABLE = "SFA_BUDGET"  # the folders of the ledgers, one on each line, the outermost first


class _BudgetAccount:
    """One budget's limits, and what has been spent against them by the ledger's notes."""

    def __init__(self, folder: str) -> None:
        """Join the ledger in a folder, or start one if the name is empty."""
        self.max_calls: int | None = None
        self.max_cost: float | None = None
        self.run_id: str | None = None  # of the run that set the limits
        self.calls = 0
        self.cost = 0.0
        self.has_warned = False
        self.ledger = Ledger(folder, self._add)
        self._unwritten: list[Note] = []

    def write(self, **note: Any) -> None:
        """Write a note. If that raises, it is kept, and no call is sent until it is written."""
        self._unwritten.append(note)
        self.flush()

    def flush(self) -> None:
        """Write the notes that could not be written before."""
        with self.ledger.alone():
            while self._unwritten:
                self.ledger.write(**self._unwritten[0])
                del self._unwritten[0]

    def _add(self, note: Note) -> None:
        if "limits" in note:
            self.max_calls = note["limits"]["maxCalls"]
            self.max_cost = note["limits"]["maxCostUsd"]
            self.run_id = note["limits"]["runId"]
        if "unpriced" in note:
            self.has_warned = True
        self.calls += note.get("calls", 0)
        self.cost += note.get("cost", 0)

    def after_fork(self) -> None:
        self.ledger.after_fork()
        self._unwritten = []  # The parent will write them.

    def why_closed(self) -> str | None:
        """Return why no further call may be sent, if a limit is reached."""
        if self.max_calls is not None and self.calls >= self.max_calls:
            noun = "call" if self.max_calls == 1 else "calls"
            return self._used_up(f"{self.max_calls} {noun} (maxCalls)", "--max-calls N")
        if self.max_cost is not None and round(self.cost, 12) >= self.max_cost:
            return self._used_up(f"{format_cost(self.max_cost)} (maxCostUsd)", "--max-cost USD")
        return None

    def _used_up(self, limit: str, flag: str) -> str:
        return (
            f"the budget of {limit} is used up. To go on from here, paying only for new calls:"
            f" sfa-log replay {self.run_id} --live {flag}"
        )


class Budget:
    """The budgets of this process's callers, and its own if its settings name other limits."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        folders = os.environ.get(VARIABLE, "").split("\n")
        self._accounts = [_BudgetAccount(folder) for folder in folders if folder]

    @property
    def has_limits(self) -> bool:
        """Whether any budget applies to this process."""
        return bool(self._accounts)

    def follow_settings(self) -> None:
        """Open or change this process's own budget, as `maxCalls` and `maxCostUsd` now say."""
        max_calls = settings.get("maxCalls")
        max_cost = settings.get("maxCostUsd")
        account = self._own_account()
        if account is None:
            if max_calls is None and max_cost is None:
                return
            # A subagent has the same settings as its caller, and shares that budget.
            if self._inherits(max_calls, max_cost):
                return
            account = self._open_account()
        limits = {"maxCalls": max_calls, "maxCostUsd": max_cost, "runId": main_state().run_id}
        account.write(limits=limits)

    def admit(self) -> str | None:
        """Count a call that is about to be sent, or return why it must not be."""
        try:
            return self._count_call()
        except OSError as error:
            folder = os.path.dirname(self._accounts[0].ledger.folder)
            return (
                f"the budget (maxCalls, maxCostUsd) cannot keep its count in {folder}:"
                f" {error.strerror or error}. Make room there, or set TMPDIR to another folder"
            )

    def _count_call(self) -> str | None:
        with ExitStack() as held_ledgers:
            for account in self._accounts:
                held_ledgers.enter_context(account.ledger.alone())
                account.flush()
                cause = account.why_closed()
                if cause:
                    return cause
            for account in self._accounts:
                account.ledger.write(calls=1)
        return None

    def charge(self, model: str, cost: float | None) -> None:
        """Add the cost of a call that has ended. None stands for an unknown cost."""
        for account in self._accounts:
            with ErrorBoundary("charge a call to the budget"):
                if cost is not None:
                    account.write(cost=cost)
                elif account.max_cost is not None and not account.has_warned:
                    account.write(unpriced=True)
                    warn(
                        f"maxCostUsd cannot see a call to {model}, which has no known price;"
                        " set `prices`, or maxCalls",
                        topic="unpriced",
                    )

    def after_fork(self) -> None:
        for account in self._accounts:
            account.after_fork()

    def _own_account(self) -> _BudgetAccount | None:
        for account in self._accounts:
            if account.ledger.is_first:
                return account
        return None

    def _inherits(self, max_calls: int | None, max_cost: float | None) -> bool:
        """Tell whether a caller's budget has exactly these limits."""
        for account in self._accounts:
            with account.ledger.alone():
                if account.max_calls == max_calls and account.max_cost == max_cost:
                    return True
        return False

    def _open_account(self) -> _BudgetAccount:
        """Start a budget, which the processes that this one starts will inherit."""
        opened = _BudgetAccount("")
        self._accounts.append(opened)
        folders = "\n".join(account.ledger.folder for account in self._accounts)
        self._patches.set_item(os.environ, VARIABLE, folders)
        return opened
