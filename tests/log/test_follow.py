import pytest

from sfa_logging._log.entry import LONGEST_LINE, SkippedLines
from sfa_logging._log.follow import Follower
from sfa_logging._log.query import Query
from tests.support.records import append, inputs, line, record


class Log:
    def __init__(self, folder):
        self.path, self.skipped, self.rotations = folder / "executions.jsonl", SkippedLines(), 0
        self.follower = Follower(str(self.path), Query(), self.skipped)

    def add(self, *names, to=None):
        runs = (
            name if isinstance(name, bytes) else record(name, inputSummary=name) for name in names
        )
        append(to or self.path, *runs)

    def rotate(self):
        self.rotations += 1
        name = f"executions-2026-02-21T120000_{self.rotations:03d}.jsonl"
        return self.path.rename(self.path.with_name(name))

    def news(self):
        return inputs(self.follower.poll())


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "logs")


def test_it_goes_on_from_the_latest_runs_even_if_they_are_archived(log):
    log.add("a", "b")
    log.rotate()
    log.add("c")
    assert inputs(log.follower.start(2)) == ["b", "c"]
    assert log.news() == []
    log.add("d")
    assert log.news() == ["d"]


def test_it_waits_for_a_log_and_reads_every_file_that_was_rotated_meanwhile(log):
    assert log.follower.start(10) == log.news() == []
    log.add("a")
    assert log.news() == ["a"]
    for name in "bcd":
        log.add(name)
        log.rotate()
    log.add("e")
    assert log.news() == ["b", "c", "d", "e"]
    assert log.news() == []


def test_a_line_that_lands_in_a_file_after_its_rotation_is_not_lost(log):
    log.add("a")
    earlier = log.rotate()
    log.follower.start(0)
    log.add("b")
    archive = log.rotate()
    assert log.news() == ["b"]
    log.add("late", to=earlier)
    log.add("later", to=archive)
    assert log.news() == ["late", "later"]


def test_a_line_is_given_once_it_is_whole(log):
    whole = line(record(inputSummary="a"))
    log.add(whole[:40])
    assert log.follower.start(10) == log.news() == []
    log.add(whole[40:])
    assert (log.news(), log.skipped.count) == (["a"], 0)


def test_a_last_record_without_a_line_feed_is_given_once(log):
    log.add(line(record(inputSummary="a"))[:-1])
    assert inputs(log.follower.start(10)) == ["a"]
    log.add(b"\n", "b")
    assert (log.news(), log.skipped.count) == (["b"], 0)


@pytest.mark.parametrize("clear", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_a_deleted_or_emptied_log_is_read_from_its_start(log, clear):
    log.add("a")
    log.follower.start(0)
    clear(log.path)
    log.add("b", "c")
    assert log.news() == ["b", "c"]


def test_broken_and_overlong_lines_are_counted_once_each(log):
    log.follower.start(0)
    log.add(b"broken\n", b"x" * (3 * LONGEST_LINE))
    assert log.news() == []
    log.add(b"xx\n", "a")
    assert (log.news(), log.skipped.count) == (["a"], 2)
