"""A limit on what the LLM calls of a whole tree of processes may cost, or on their number.

Each budget is a ledger that the processes of the tree share. A call is counted before it is sent,
and its cost is added when it ends. So the cost can pass its limit by the calls that are in flight.
If a call's process dies first, an estimate of its prompt is charged.

A ledger is a temporary file of notes, which are JSON objects; its `alone` locks it and reads the
new ones. A trial tries a change on past runs, and may set one budget for all of those runs.
"""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.ledger import Ledger, Note, has_died
from sfa_logging._base.runtime import ErrorBoundary, Patches, warn
from sfa_logging._budget.call_kinds import CallKind
from sfa_logging._journal.usage import counted, format_cost
from sfa_logging._log.entry import BUDGET_REFUSALS_KEY
from sfa_logging._masking.values import clean, clean_name
from sfa_logging._program import current_state, main_state

VARIABLE = "SFA_BUDGET"  # the folders of the ledgers, one on each line, the outermost first
_NAME = "the budget (maxCalls, maxCostUsd)"
_CHARGING = ErrorBoundary("charge a call to the budget")


class _BudgetAccount:
    """One budget's limits, and what has been spent against them by the ledger's notes."""

    def __init__(self, folder: str) -> None:
        """Join the ledger in a folder, or start one if the name is empty."""
        self.max_calls: int | None = None
        self.max_cost: float | None = None
        self.run_id: str | None = None  # of the run that set the limits; None for a trial
        self.calls = 0
        self.cost = 0.0
        self.refusals = 0
        self._in_flight: dict[str, Note] = {}  # the notes that announced calls, by their tickets
        self.unpriced: dict[str, str] = {}  # the kinds of call whose cost is unknown, with advice
        self.ledger = Ledger(folder, self._apply_note, stays_for_children=True)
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

    def _apply_note(self, note: Note) -> None:
        """Update the limits and totals from a note, whichever process wrote it."""
        if "limits" in note:
            self.max_calls = note["limits"]["maxCalls"]
            self.max_cost = note["limits"]["maxCostUsd"]
            self.run_id = note["limits"]["runId"]
        if "unpriced" in note:
            self.unpriced[note["unpriced"]] = note["cure"]
        self.calls += note.get("calls", 0)
        self.cost += note.get("cost", 0)
        self.refusals += note.get("refusals", 0)
        if "began" in note:
            self._in_flight[note["began"]] = note
        if "ended" in note:
            self._in_flight.pop(note["ended"], None)

    def _spent(self) -> float:
        """Return the cost of the calls that have ended, and of those whose process has died."""
        lost = [note["estimate"] for note in self._in_flight.values() if has_died(note["pid"])]
        return round(self.cost + float(sum(lost)), 12)

    def after_fork(self) -> None:
        self.ledger.after_fork()
        self._unwritten = []  # The parent will write them.

    def why_closed(self, kind: CallKind | None = None) -> str | None:
        """Return why no further call may be sent, or None. A `kind` also checks its pricing."""
        if not self.ledger.folder:
            return (
                f"{_NAME} cannot make a temporary folder to keep its count in. Make room there,"
                " or set TMPDIR to another folder"
            )
        if not self.ledger.is_first and not os.path.isdir(self.ledger.folder):
            return (
                f"{_NAME} that this process inherited can no longer be counted: the run that set"
                f" it has ended, or has no temporary folder. Unset {VARIABLE} to go on without it"
            )
        if self.max_calls is not None and self.calls >= self.max_calls:
            return self._used_up(f"{counted(self.max_calls, 'call')} (maxCalls)", "--max-calls N")
        if self.max_cost is not None and self._spent() >= self.max_cost:
            if self.run_id is None:
                return f"the trial's budget of {format_cost(self.max_cost)} is used up"
            return self._used_up(f"{format_cost(self.max_cost)} (maxCostUsd)", "--max-cost USD")
        if self.max_cost is not None and self.unpriced and kind:
            return self._why_unpriced(clean_name(kind.name))
        return None

    def _why_unpriced(self, name: str) -> str | None:
        if name not in self.unpriced:
            return None
        return (
            f"the budget (maxCostUsd) cannot count calls to {name}, whose cost is unknown:"
            f" {self.unpriced[name]}"
        )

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

    @property
    def limits_cost(self) -> bool:
        """Whether any budget has a limit on cost. It is known once a call has been admitted."""
        return any(account.max_cost is not None for account in self._accounts)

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

    def admit(self, kind: CallKind) -> str | None:
        """Count a call that is about to be sent, or return why it must not be."""
        try:
            cause = self._count_call(kind)
        except OSError as error:
            folder = os.path.dirname(self._accounts[0].ledger.folder)
            cause = (
                f"{_NAME} cannot keep its count in {folder}:"
                f" {error.strerror or error}. Make room there, or set TMPDIR to another folder"
            )
        if cause:
            self._count_refusal()
        return cause

    def _count_refusal(self) -> None:
        """Count a refusal for the run's log entry, as the program may hide it and exit with 0."""
        meta = current_state().meta
        meta[BUDGET_REFUSALS_KEY] = meta.get(BUDGET_REFUSALS_KEY, 0) + 1
        for account in self._accounts:
            with suppress(OSError):  # `admit` reports a ledger that cannot be written.
                account.ledger.write(refusals=1)

    def mark_refusals_of_tree(self) -> None:
        """In the run that set a budget, count its subagents' and workers' refusals too."""
        account = self._own_account()
        if account is None:
            return
        with suppress(OSError):
            account.ledger.catch_up()
        if account.refusals:
            main_state().meta[BUDGET_REFUSALS_KEY] = account.refusals

    def _count_call(self, kind: CallKind) -> str | None:
        """Count a call in every budget, or in none if one refuses it. Return the reason then."""
        with ExitStack() as held_ledgers:
            for account in self._accounts:
                held_ledgers.enter_context(account.ledger.alone())
                account.flush()
                cause = account.why_closed(kind)
                if cause:
                    return cause
            for account in self._accounts:
                account.ledger.write(calls=1)
        return None

    def announce(self, estimate: float) -> str:
        """Say what to charge for a call if this process dies. Return a ticket for `charge`."""
        ticket = os.urandom(8).hex()
        for account in self._accounts:
            with _CHARGING:
                account.write(began=ticket, pid=os.getpid(), estimate=estimate)
        return ticket

    def charge(self, cost: float, ticket: str = "") -> None:
        """Add the cost of a call that has ended."""
        for account in self._accounts:
            with _CHARGING:
                account.write(cost=cost, ended=ticket)

    def charge_unpriced(self, kind: CallKind, *, has_tokens: bool) -> None:
        """Take note of a call of unknown cost. `maxCostUsd` then refuses the calls of its kind."""
        if kind.is_declared_free:
            return
        cure = kind.cure(has_tokens=has_tokens)
        for account in self._accounts:
            if account.max_cost is None:
                continue
            with _CHARGING:
                account.write(unpriced=clean_name(kind.name), cure=clean(cure))
            warn(
                f"maxCostUsd cannot see a call to {kind.name}, and will refuse the next: {cure}",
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
        # Without a folder, the children get a path that is no folder, and refuse their calls too.
        folders = "\n".join(account.ledger.folder or os.devnull for account in self._accounts)
        self._patches.set_item(os.environ, VARIABLE, folders)
        return opened


class SharedBudget:
    """A limit on cost that a trial sets for all the programs that it starts.

    Its ledger is in `folder`, which must last until they have ended.
    """

    def __init__(self, folder: str, max_cost: float) -> None:
        self._account = _BudgetAccount(folder)
        self._account.write(limits={"maxCalls": None, "maxCostUsd": max_cost, "runId": None})

    def variables(self) -> dict[str, str]:
        """Return what puts a program under this budget, besides any that this process is under."""
        inherited = os.environ.get(VARIABLE, "").splitlines()
        return {VARIABLE: "\n".join([*inherited, self._account.ledger.folder])}

    def why_used_up(self) -> str | None:
        """Return why no call to any model would be sent, if so."""
        with self._account.ledger.alone():
            return self._account.why_closed()
