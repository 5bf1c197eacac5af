"""``python -m tests.masking.corpus`` prints the rates, and the tuning cases that go wrong.

Of the fresh batch it prints only the rates. Whoever sees which of its cases fail will tune the
rules to them, and the rates would then say nothing about new text.
"""

from collections import Counter

from tests.masking.corpus import Case, cases, failure_rate

SEEDS = range(20)
TUNING = {
    "secrets that leak": (Case.leaks, "secrets", "missed-secrets"),
    "ordinary texts that are altered": (Case.is_altered, "ordinary"),
}
FRESH = {
    "fresh secrets that leak": (Case.leaks, "fresh-secrets"),
    "fresh ordinary texts that are altered": (Case.is_altered, "fresh-ordinary"),
}

for title, (fails, *files) in TUNING.items():
    drawn = [case for name in files for seed in SEEDS for case in cases(name, seed)]
    wrong = Counter(case.line for case in drawn if fails(case))
    print(f"{title}: {wrong.total() / len(drawn):.1%} of {len(drawn) // len(SEEDS)} cases")
    for line, count in wrong.most_common():
        print(f"  {count:2} of {len(SEEDS)}  {line}")

for title, (fails, name) in FRESH.items():
    print(f"{title}: {failure_rate(fails, name):.1%} of {len(cases(name))} cases")
