"""Masking beside that of version 0.1.0, on hostile text, and with many known keys."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Figure, environment, first_release, medians, number_from, python

ROOT = Path(__file__).parent.parent
OURS = "sfa_logging._masking.text"
VERSION_0_1 = "87dd84c"

TIMED = """
import base64, importlib, pathlib, pydoc_data.topics, random, sys, time
sys.path.insert(0, sys.argv[1])
masking = importlib.import_module(sys.argv[2])
prose = list(pydoc_data.topics.topics.values())
library = pathlib.Path(random.__file__).parent
code = [path.read_text("utf-8") for path in sorted(library.glob("*.py"))]
{set_up}
def seconds():
    started = time.process_time()
    for text in texts:
        masking.mask(text)
    return time.process_time() - started
print(min(seconds() for _ in range(3)) * 1e9 / sum(map(len, texts)))
"""
PARAGRAPHS = "texts = [part for text in prose for part in text.split('\\n\\n')]"
TEXTS = {
    "prose": "texts = prose",
    "prose, a paragraph at a time": PARAGRAPHS,
    "code": "texts = code",
}
IMAGE = "texts = [base64.b64encode(random.Random(0).randbytes(3 << 20)).decode()]"
HOSTILE = (
    "token=", "password: ", 'password="', "secrets: [", "secrets:\n ", "api_key ", "://a:", "sk-A1",
    " eyJ0A1aaaaaaaaaaaaa", "curl -x ", " login -x", "-----BEGIN PRIVATE KEY-----", '{"value":"',
    "user,password\n", "\x1b[1m",
)  # fmt: skip
TENANTS = """
for tenant in range({count}):
    masking.learn_keys("header", {{"x-api-key": random.Random(tenant).randbytes(20).hex()}})
texts = prose
"""


def nanoseconds(folder: Path, set_up: str, source: Path = ROOT, module: str = OURS) -> float:
    """Return the processor time that masking takes for one character."""
    return number_from(python(TIMED.format(set_up=set_up), source, module), environment(folder))


def figures(folder: Path) -> Iterator[Figure]:
    first_release(folder, VERSION_0_1)
    for title, set_up in {**TEXTS, "an image in base64": IMAGE}.items():
        ours = partial(nanoseconds, folder, set_up)
        released = partial(ours, folder, "sfa_logging._masking")
        times = medians({"ours": ours, "released": released}, 5)
        yield Figure(title, times["ours"], times["released"], "ns/char", "0.1.0", at_most=1.1)

    few, many = (partial(nanoseconds, folder, TENANTS.format(count=n)) for n in (10, 1000))
    times = medians({"many": many, "few": few}, 3)
    yield Figure("1,000 learnt keys", times["many"], times["few"], "ns/char", "10", at_most=1.2)

    for piece in HOSTILE:
        short, long = (
            nanoseconds(folder, f"texts = [{piece!r} * {size // len(piece)} + '@']")
            for size in (25_000, 200_000)
        )
        yield Figure(f"200 KB of {piece!r}", long, short, "ns/char", "25 KB", at_most=2)
