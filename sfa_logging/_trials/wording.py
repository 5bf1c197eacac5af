"""How a trial's results are put into words, for both the terminal and the page."""

from __future__ import annotations

from collections import Counter

from sfa_logging._base.text import brief
from sfa_logging._trials.results import JudgedRun, TrialRow, TrialVerdict, spent_on

_LONGEST_DECISION = 100


def result_text(judged: JudgedRun) -> str:
    if judged.passed is None:
        return "?"
    if judged.passed:
        return "pass"
    return "fail"


def after_text(row: TrialRow) -> str:
    """Return ``pass`` or ``fail``, or for several tries how many passed, such as ``2/3``."""
    if len(row.tries) == 1:
        return result_text(row.after)
    if row.passed_after is None:
        return f"{row.passes}/{len(row.tries)}?"
    return f"{row.passes}/{len(row.tries)}"


def calls_text(judged: JudgedRun) -> str:
    if judged.run_id is None:
        return "-"
    return f"{judged.calls:,}"


def cost_text(judged: JudgedRun) -> str:
    if judged.run_id is None:
        return "-"
    return judged.usage.cost_text


def decision_text(row: TrialRow) -> str:
    """Say where the model first called other tools, or else where the two runs part."""
    decision = row.after.first_decision
    place = decision or row.after.first_difference
    if place is None:
        return "-"
    where = f"call {place.call}"
    if place.agent != row.agent:
        where += f" of {place.agent}"
    if decision:
        return f"{where}: {brief(decision.text, _LONGEST_DECISION)}"
    return f"none (other {place.kind} at {where})"


def explanation(row: TrialRow) -> str:
    """Say in one sentence why a row has its verdict."""
    if row.reason:
        return row.reason
    after = row.after
    text = f"before, {row.before.ending}; now {after.ending}"
    if len(row.tries) > 1:
        text += f" ({row.passes} of {len(row.tries)} tries passed)"
    if has_unseen_crash(row):
        text += f", but the agent itself exited with {after.exit_code}"
    return text


def has_unseen_crash(row: TrialRow) -> bool:
    """Tell whether the check passes although the agent, which used to end well, has failed."""
    return bool(row.after.passed and row.after.exit_code and row.before.exit_code == 0)


def verdict_counts(rows: list[TrialRow]) -> dict[TrialVerdict, int]:
    """Count the verdicts that occur, the gravest first."""
    counts = Counter(row.verdict for row in rows)
    return {verdict: counts[verdict] for verdict in TrialVerdict if counts[verdict]}


def notices_of(rows: list[TrialRow], *, is_from_today: bool) -> list[str]:
    """Return what the user must know in order to trust the table, each thing once."""
    notices = []
    for row in rows:
        notices += row.notices
    live_calls, _ = spent_on(rows)
    is_all_same = all(row.verdict is TrialVerdict.SAME for row in rows)
    if is_all_same and not live_calls and not is_from_today:
        notices.append(
            "every request was as recorded, so nothing was sent. If the change is in a prompt"
            " file or in data, and not in the agent's code, add --from today"
        )
    return list(dict.fromkeys(notices))
