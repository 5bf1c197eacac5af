"""Running recorded runs again with today's program, and judging each before and after.

To judge a run is to decide whether it passed, by the user's check command or else by its exit code.
Each recorded run has a row, and each time that it is run again is a try.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http import HTTPStatus

from sfa_logging._base.errors import CANNOT_EXECUTE, NOT_FOUND, CommandError, NotFoundError
from sfa_logging._base.runtime import describe_error, show_traceback
from sfa_logging._base.text import format_duration
from sfa_logging._budget.budget import SharedBudget
from sfa_logging._files.reading import required_files
from sfa_logging._files.restore import name_some
from sfa_logging._history.timeline import TimelineRow, timeline
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._journal.naming import locate
from sfa_logging._masking.values import summarize
from sfa_logging._replay.command import RecordedCommand
from sfa_logging._replay.config import ReplayConfig
from sfa_logging._replay.launcher import PreparedReplay, ReplayJob, ReplayResult
from sfa_logging._replay.locations import RecordedLocation
from sfa_logging._replay.other_model import check_model
from sfa_logging._replay.source import ReplaySource
from sfa_logging._replay.workspace import StartingPoint
from sfa_logging._scratch.clear_away import remove_tree
from sfa_logging._trials.checks import CheckOutcome, CheckResult, FolderCheck
from sfa_logging._trials.results import STOPPED, JudgedRun, TrialRow
from sfa_logging._trials.runner import BackgroundRunner, CommandStoppedError, shell_command
from sfa_logging._views.diff import parting

_POLL_SECONDS = 0.2
# A changed agent can earn these itself. Any other error is the server's, or the account's.
_FAULTS_OF_A_REQUEST = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)


@dataclass(frozen=True, slots=True)
class TrialPlan:
    """How each run of a trial is to be tried."""

    log_path: str
    config: ReplayConfig
    start: StartingPoint | None
    check: str | None  # a shell command; without one, the exit code decides
    repeat: int
    jobs: int
    timeout_seconds: float


class Trial:
    """Tries some runs, several at once. Setting `stop` ends it, and leaves the rest `unknown`."""

    def __init__(
        self, references: list[str], plan: TrialPlan, budget: SharedBudget, stop: threading.Event
    ) -> None:
        self._plan = plan
        self._budget = budget
        self._stop = stop
        self._check: FolderCheck | None = None
        if plan.check is not None:
            command = shell_command(plan.check)
            limit = plan.timeout_seconds
            self._check = FolderCheck(command, limit, plan.log_path, stop, budget.variables())
        self._references: dict[TrialRow, str] = {}
        for reference in references:
            tries = [JudgedRun() for _ in range(plan.repeat)]
            self._references[TrialRow(reference, JudgedRun(), tries)] = reference
        self.rows = list(self._references)
        # The first try of a row judges the recorded run, and its other tries wait for that.
        self._row_locks = {row: threading.Lock() for row in self.rows}
        self._checks_before: dict[TrialRow, CheckResult] = {}

    def run(self) -> Generator[tuple[TrialRow, JudgedRun]]:
        """Yield each try when it has ended. No process or scratch folder outlives this."""
        with ThreadPoolExecutor(self._plan.jobs) as pool:
            pending = {}
            for row in self.rows:
                for judged in row.tries:
                    pending[pool.submit(self._try, row, judged)] = (row, judged)
            try:
                while pending:
                    # On Windows, a wait without a time-out would keep Ctrl-C from being seen.
                    done, _ = wait(pending, _POLL_SECONDS, return_when="FIRST_COMPLETED")
                    for future in done:
                        future.result()
                        yield pending.pop(future)
            finally:
                if pending:
                    self._stop.set()

    def _try(self, row: TrialRow, judged: JudgedRun) -> None:
        """Make one try and fill in `judged`. A row's first try also judges the recorded run."""
        with self._row_locks[row]:
            if row.before.run_id is None:
                with self._leaving_unjudged(row.before):
                    self._judge_record(row)
        if row.before.passed is None:
            judged.reason = row.before.reason
            return
        with self._leaving_unjudged(judged):
            self._run_again(row, judged)

    @contextmanager
    def _leaving_unjudged(self, judged: JudgedRun) -> Iterator[None]:
        """Turn an error into one run's reason, so that the trial goes on with the others."""
        try:
            yield
        except (CommandStoppedError, CommandError, NotFoundError, OSError, ValueError) as error:
            judged.reason = str(error)
            if self._stop.is_set():  # Ctrl-C also ends the git that copies a folder.
                judged.reason = STOPPED
        except Exception as error:  # Even a fault of ours must not lose what has been paid for.
            judged.reason = describe_error(error)
            show_traceback(error)

    def _judge_record(self, row: TrialRow) -> None:
        """Describe the recorded run, and judge it unless it cannot be started again."""
        finder, name = locate(RunFinder(self._plan.log_path), self._references[row])
        run = finder.run(name)
        row.run_id = run.run_id
        row.agent = run.agent
        row.task = summarize(run.input)
        _take_figures(row.before, _timeline_of(finder, run))
        if run.status == "running":
            raise CommandError("it is still running")
        job = self._job(row)
        if job.config.model:
            doubt = check_model(job.source, job.config.model)
            if doubt:
                row.notices.append(doubt)
        if self._check is None:
            row.before.decide(passed=run.exit_code == 0, ending=_ending_of(run.exit_code))
            return
        folder = os.path.realpath(RecordedLocation.of(run).real_work_folder)
        checked = self._check.run_at(required_files(run, folder).at_end(), folder)
        self._checks_before[row] = checked
        _decide_by_check(row.before, checked, "the recorded run")

    def _job(self, row: TrialRow) -> ReplayJob:
        """Return the replay to run for a row, or raise if its run cannot be started again.

        The record is loaded anew, since a loaded run must not be shared between threads.
        """
        if self._stop.is_set():
            raise CommandStoppedError
        plan = self._plan
        source = ReplaySource.find(plan.log_path, self._references[row])
        source.check(plan.config)
        command = RecordedCommand.of(source)
        if command.has_masked_argument:
            raise CommandError("its arguments had a secret, which the record does not keep")
        return ReplayJob(
            source=source,
            config=plan.config,
            command=command.words([f"--file={plan.log_path}"]),
            program=command.own_words,
            cwd=command.folder,
            log_path=plan.log_path,
            start=plan.start,
            variables=self._budget.variables(),
        )

    def _run_again(self, row: TrialRow, judged: JudgedRun) -> None:
        job = self._job(row)
        is_all_live = job.config.live_from is not None
        if is_all_live and self._budget.why_used_up():
            raise CommandError(self._budget.why_used_up())
        runner = BackgroundRunner(self._plan.timeout_seconds, self._stop)
        with PreparedReplay(job) as replay:
            if replay.input.notice and replay.input.data is None:
                raise CommandError("its standard input was too large to be recorded")
            result = replay.run(runner)
            row.notices += [f"{row.run_id}: {notice}" for notice in _notices_of(replay, result)]
            judged.last_output = runner.last_output
            new_calls = self._compare(job.source.top, result, judged)
            if self._stop.is_set():
                if result.scratch.kept_folder:
                    remove_tree(result.scratch.kept_folder)
                raise CommandStoppedError
            if runner.has_timed_out:
                limit = format_duration(round(self._plan.timeout_seconds * 1000))
                raise CommandError(f"it had not ended after {limit}; --timeout allows more")
            _raise_unless_fair(result, new_calls)
            if self._check is None:
                judged.decide(passed=result.status == 0, ending=_ending_of(result.status))
                return
            checked = self._check.run_after(replay)
        if checked.could_not_start and self._checks_before[row].could_not_start:
            raise CommandError(f"the check cannot be run: {checked.last_output or checked}")
        _decide_by_check(judged, checked, "the new run")

    def _compare(
        self, recorded: RecordedRun, result: ReplayResult, judged: JudgedRun
    ) -> list[RecordedSpan]:
        """Note the new run's figures and where it parts from the record. Return its calls."""
        judged.live_calls = result.tally.total["live"]
        finder = RunFinder(self._plan.log_path)
        if result.new_run_id is None or not finder.has(result.new_run_id):
            return []
        new_rows = _timeline_of(finder, finder.load(result.new_run_id))
        _take_figures(judged, new_rows)
        divergence = parting(_timeline_of(finder, recorded)[0], new_rows[0])
        if divergence:
            judged.take_divergence(divergence)
        return _calls_in(new_rows)


def _timeline_of(finder: RunFinder, run: RecordedRun) -> list[TimelineRow]:
    return timeline(finder, [run_tree(finder, run)])


def _calls_in(rows: list[TimelineRow]) -> list[RecordedSpan]:
    calls = []
    for row in rows:
        if row.node and row.run:
            calls += row.run.calls
    return calls


def _take_figures(judged: JudgedRun, rows: list[TimelineRow]) -> None:
    """Copy a run's id, exit code, number of calls and usage from its timeline into `judged`."""
    top = rows[0]
    if top.run:
        judged.run_id = top.run.run_id
        judged.exit_code = top.run.exit_code
    judged.calls = len([call for call in _calls_in(rows) if not call.attributes.get("refused")])
    judged.usage = top.usage


def _ending_of(status: int | None) -> str:
    if status is None or status < 0:
        return "it was killed"
    return f"it exited with {status}"


def _decide_by_check(judged: JudgedRun, checked: CheckResult, which: str) -> None:
    judged.last_output = checked.last_output
    if checked.outcome is CheckOutcome.CANNOT_TELL:
        raise CommandError(f"the check cannot tell for {which} (exit {checked.status})")
    judged.decide(passed=checked.outcome is CheckOutcome.PASSED, ending=f"the check {checked}")


def _notices_of(replay: PreparedReplay, result: ReplayResult) -> list[str]:
    """Return what may make a try unlike its record, without making it useless."""
    notices = list(replay.workspace.notices)
    if replay.workspace.scratch is None:
        notices.append(f"it ran {replay.workspace.description}")
    if replay.input.notice:
        notices.append(replay.input.notice)
    if result.status == 0 and result.tally.may_have_been_bypassed:
        notices.append(
            "it left recorded answers unused and made no live call. Unless it now needs fewer"
            " calls, some went past the trial and its budget"
        )
    return notices


def _raise_unless_fair(result: ReplayResult, calls: list[RecordedSpan]) -> None:
    """Raise `CommandError` if anything but today's program may have decided how a try ended."""
    tally = result.tally
    if tally.total["refused"]:
        raise CommandError(f"a request was refused, because {tally.first_causes.get('refused')}")
    if result.new_run_id is None or (result.status in (CANNOT_EXECUTE, NOT_FOUND) and not calls):
        raise CommandError(f"it could not be started again ({_ending_of(result.status)})")
    if result.scratch.has_reached_real_folder:
        paths = name_some(result.scratch.refused_paths or result.scratch.real_changes)
        raise CommandError(f"it reached for the real folder, or that changed meanwhile: {paths}")
    if tally.outdated_modules:
        modules = name_some(sorted(tally.outdated_modules))
        raise CommandError(f"{modules} ran as recorded and not as today; add --from today")
    last = max(calls, key=lambda call: call.start_time, default=None)
    if last and _is_outage(last):
        raise CommandError(f"the model did not answer its last call: {last.problem}")


def _is_outage(call: RecordedSpan) -> bool:
    """Tell whether a live call failed for a cause that says nothing about the agent."""
    is_live = "api" in call.attributes and not call.attributes.get("replayed")
    is_own_fault = call.attributes.get("statusCode") in _FAULTS_OF_A_REQUEST
    return is_live and call.status == "error" and not is_own_fault


def trial_config(config: ReplayConfig, *, is_all_live: bool) -> ReplayConfig:
    """Return the settings for a trial's replays, given those of the user's flags."""
    config = replace(config, live=True, trial=True)
    if is_all_live:
        return replace(config, live_from=1)
    return config
