"""Archives that a namer and a rotator, or a person, have renamed or compressed."""

import bz2
import gzip
import json
import lzma

import pytest

from sfa_logging import History
from sfa_logging._log import search
from sfa_logging._log.entry import SkippedLines
from sfa_logging._log.follow import Follower
from sfa_logging._log.query import Query
from tests.support.records import append, inputs, line, record

SET_UP = """
import gzip, logging, os, shutil, sys
import sfa_logging

def compress(source, target):
    with open(source, "rb") as plain, gzip.open(target, "wb") as packed:
        shutil.copyfileobj(plain, packed)
    os.remove(source)

handler = sfa_logging.SFAExecutionHandler(maxBytes=1, backupCount=9)
if "namer" in sys.argv: handler.namer = lambda name: name + ".gz"
if "rotator" in sys.argv: handler.rotator = compress
logging.getLogger("sfa").addHandler(handler)
for number in range(3):
    with sfa_logging.invocation(str(number)): pass
sfa_logging.current_run().set_input("3")
"""


def lines(*names):
    return b"".join(line(record(inputSummary=name)) for name in names)


def archive(log, second, suffix=".gz"):
    return log.with_name(f"{log.stem}-2026-02-21T12000{second}.jsonl{suffix}")


@pytest.mark.parametrize("hooks", ["namer rotator", "namer", "rotator"])
def test_every_line_is_found_after_the_hooks_have_run(sandbox, hooks):
    sandbox.run("", *hooks.split(), set_up=SET_UP)

    tail = sandbox.cli("tail", "--json").stdout.splitlines()

    assert inputs(History(sandbox.log).find()) == list("3210")
    assert [json.loads(text)["inputSummary"] for text in tail] == list("0123")
    assert len(json.loads(sandbox.cli("path", "--json").stdout)["archives"]) == 3


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_an_archive_counts_once_while_a_person_compresses_it(sandbox, suffix, module):
    plain = append(archive(sandbox.log, 1, ""), lines("a"))
    append(archive(sandbox.log, 1, suffix), module.compress(lines("a")))
    assert inputs(History(sandbox.log).find()) == ["a"]
    plain.unlink()
    assert inputs(History(sandbox.log).find()) == ["a"]


def test_a_cut_archive_is_named_and_read_up_to_the_cut(sandbox):
    cut = append(archive(sandbox.log, 1), gzip.compress(lines("a", "b"))[:-8])

    result = sandbox.cli("--json")

    assert len(result.stdout.splitlines()) == 2
    assert f"{cut}: the rest cannot be unpacked" in result.stderr


def test_a_query_that_a_rotator_overtakes_keeps_the_older_archives(sandbox):
    append(archive(sandbox.log, 1), gzip.compress(lines("a")))
    with append(sandbox.log, lines("b")).open("rb") as live:
        append(archive(sandbox.log, 2), gzip.compress(lines("b")))
        older = [str(archive(sandbox.log, 1))]
        assert search.archives_before(live, str(sandbox.log)) == older
        sandbox.log.unlink()
        assert search.archives_before(live, str(sandbox.log)) == older


def test_following_gives_each_line_once_at_every_step_of_a_rotator(sandbox):
    append(archive(sandbox.log, 1), gzip.compress(lines("a")))
    log, skipped = append(sandbox.log, lines("b")), SkippedLines()
    follower = Follower(str(log), Query(), skipped)
    seen = inputs(follower.start(None))
    append(log, lines("c"))
    packed = gzip.compress(log.read_bytes())
    for piece in (b"", packed[:10], packed[10:-4], packed[-4:]):
        append(archive(log, 2), piece)
        seen += inputs(follower.poll())
    log.unlink()
    append(archive(log, 3), gzip.compress(lines("d")))
    append(log, lines("e"))
    seen += inputs(follower.poll()) + inputs(follower.poll())

    assert (seen, skipped.count) == (list("abcde"), 0)
