"""``python -m tests.masking.corpus`` prints both rates, and the cases that go wrong."""

from collections import Counter

from tests.masking.corpus import Case, cases

SEEDS = range(20)
BATCHES = {
    "secrets that leak": (Case.leaks, "secrets", "missed-secrets"),
    "ordinary texts that are altered": (Case.is_altered, "ordinary"),
    "fresh secrets that leak": (Case.leaks, "fresh-secrets"),
    "fresh ordinary texts that are altered": (Case.is_altered, "fresh-ordinary"),
}

for title, (fails, *files) in BATCHES.items():
    drawn = [case for name in files for seed in SEEDS for case in cases(name, seed)]
    wrong = Counter(case.line for case in drawn if fails(case))
    print(f"{title}: {wrong.total() / len(drawn):.1%} of {len(drawn) // len(SEEDS)} cases")
    for line, count in wrong.most_common():
        print(f"  {count:2} of {len(SEEDS)}  {line}")
