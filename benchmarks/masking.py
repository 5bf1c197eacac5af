"""Masking beside a single regular expression, with many known keys, and on hostile text."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Figure, environment, long_lived, medians, python

# For each line on stdin, prints the CPU nanoseconds that it takes to mask one character.
MASKER = r"""
import pathlib, pydoc_data.topics, random, re, sys, time
from sfa_logging._masking.text import learn_keys, mask
for tenant in range(int(sys.argv[1])):
    learn_keys("header", {"x-api-key": random.Random(tenant).randbytes(20).hex()})
usual_filter = re.compile(r"sk-[\w-]{20,}|(?i:key|token|secret|password)\s*[=:]\s*\S+")
maskers = {"ours": mask, "regex": lambda text: usual_filter.sub("***", text)}
modules = sorted(pathlib.Path(random.__file__).parent.glob("*.py"))
ordinary = [*pydoc_data.topics.topics.values(), *(path.read_text("utf-8") for path in modules)]
for line in sys.stdin:
    name, *hostile = line.split()
    texts = ordinary
    if hostile:
        piece = bytes.fromhex(hostile[0]).decode()
        texts = [piece * (int(hostile[1]) // len(piece)) + "@"]
    started = time.process_time()
    for text in texts:
        maskers[name](text)
    print((time.process_time() - started) * 1e9 / sum(map(len, texts)), flush=True)
"""
# Each is repeated to make a text in which one of the rules finds a start and no end.
HOSTILE = (
    "token=", "password: ", 'password="', "secrets: [", "secrets:\n ", "api_key ", "://a:", "sk-A1",
    " eyJ0A1aaaaaaaaaaaaa", "curl -x ", " login -x", "-----BEGIN PRIVATE KEY-----", '{"value":"',
    "user,password\n", "\x1b[1m",
)  # fmt: skip


def figures(folder: Path) -> Iterator[Figure]:
    env = environment(folder)
    with (
        long_lived(python(MASKER, 10), env) as with_few_keys,
        long_lived(python(MASKER, 1000), env) as with_many_keys,
    ):
        contestants = {
            "ours": partial(with_few_keys, "ours"),
            "regex": partial(with_few_keys, "regex"),
            "many keys": partial(with_many_keys, "ours"),
        }
        times = medians(contestants, 7)
        title = "masking prose and code"
        yield Figure(title, times["ours"], times["regex"], "ns/char", "one regex", at_most=0.6)
        title = "masking with 1,000 learnt keys"
        yield Figure(title, times["many keys"], times["ours"], "ns/char", "10 keys", at_most=1.2)

        hostile = []
        for piece in HOSTILE:
            nanoseconds = partial(with_few_keys, "ours", piece.encode().hex())
            short = min(nanoseconds(12_500) for _ in range(2))
            long = min(nanoseconds(100_000) for _ in range(2))
            title = "masking 100 KB of hostile text, the worst growth"
            hostile.append(Figure(title, long, short, "ns/char", "12.5 KB", at_most=2))
        yield max(hostile, key=lambda figure: figure.ratio)
