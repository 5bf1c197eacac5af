"""The sentences in which `sfa-log diff` and the viewer sum up a comparison of two runs.

Two runs part where they first differ. A difference that does not count, such as the time of day, is
set aside.
"""

from __future__ import annotations

from sfa_logging._base.text import brief
from sfa_logging._journal.usage import Usage
from sfa_logging._llm.volatile.kinds import ToleratedChange
from sfa_logging._views.diff import RunComparison

_SAME_COST = 1.02  # Up to this ratio, two costs count as the same.
_LONGEST_VALUE = 60
_MOST_AGENTS_NAMED = 3


def verdict_on_sameness(comparison: RunComparison, *, have_different_files: bool) -> str:
    """Say how far two runs in which no difference was found are known to be the same."""
    if not comparison.is_readable:
        return "Whether they did the same is unknown."
    verdict = "They asked, answered and did the same"
    if comparison.is_going_on:
        verdict = "They are the same so far"
    elif have_different_files:
        verdict = "They asked and answered the same, and ran the same tools"
    if comparison.set_aside:
        verdict += ", apart from what was set aside"
    return f"{verdict}."


def unreadable_sentence(comparison: RunComparison) -> str | None:
    """Name the agents whose calls could not be compared, if there are any."""
    agents = comparison.unreadable_agents
    if not agents:
        return None
    names = ", ".join(agents[:_MOST_AGENTS_NAMED])
    if len(agents) > _MOST_AGENTS_NAMED:
        names += ", ..."
    return (
        f"The calls of {names} are not compared: in one run or both, they were not recorded,"
        " were recorded without content, or have been pruned."
    )


def set_aside_lines(comparison: RunComparison) -> list[str]:
    """Return a line for each rule that let differences through, with its first example."""
    by_rule: dict[str, list[ToleratedChange]] = {}
    for change in comparison.set_aside:
        by_rule.setdefault(change.rule, []).append(change)
    lines = []
    for rule, changes in by_rule.items():
        in_a = brief(changes[0].old, _LONGEST_VALUE) or "nothing"
        in_b = brief(changes[0].new, _LONGEST_VALUE) or "nothing"
        line = rule
        if in_a != in_b:  # Long values may differ only further on.
            line += f": {in_a} in A, {in_b} in B"
        if len(changes) > 1:
            line += f" (and {len(changes) - 1:,} more)"
        lines.append(line)
    return lines


def costs_differ(a: Usage, b: Usage) -> bool | None:
    """Tell whether two runs' costs differ by more than a trifle; None if either is not known."""
    if a.known_cost is None or b.known_cost is None or a.unpriced_calls or b.unpriced_calls:
        return None
    return max(a.known_cost, b.known_cost) > _SAME_COST * min(a.known_cost, b.known_cost)


def cost_sentence(comparison: RunComparison, a: Usage, b: Usage) -> str | None:
    """Say how the costs of two ended runs differ, if they do, and how the prompt cache served."""
    if comparison.is_going_on or not costs_differ(a, b):
        return None
    sentence = f"The cost differs: A cost {a.cost_text} and B {b.cost_text}"
    if a.cost and b.cost:
        sentence += f" ({b.cost / a.cost - 1:+.0%})"
    sentence += "."
    if a.cached_share_text != b.cached_share_text:
        sentence += (
            f" The prompt cache served {a.cached_share_text} of A's input"
            f" and {b.cached_share_text} of B's."
        )
    return sentence
