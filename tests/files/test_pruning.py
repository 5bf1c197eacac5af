"""The store in `du`, and contents that go with the last run that needs them."""

import os
import random

import pytest

from sfa_logging._files import pruning
from sfa_logging._files.entries import object_id
from tests.support.projects import snapshot, turn


def record_one(project, files):
    with project.recorded() as result, turn():
        for name, content in files.items():
            project.write(name, content)
    return result.id


def bytes_in_store(project):
    folders = (project.store.objects_folder, project.store.manifests_folder)
    return sum(entry.stat().st_size for folder in folders for entry in os.scandir(folder))


def test_contents_go_with_the_last_run_that_needs_them(project):
    many = {f"many/{number}": f"shared {number}" for number in range(40)}
    record_one(project, {"only.txt": "only the first", **many})
    (project.path / "only.txt").unlink()
    record_one(project, {"later.txt": "later"})
    assert project.json("du")["total"]["files"] == bytes_in_store(project)
    size_before = bytes_in_store(project)

    project.json("prune", "--max-size", "1")
    assert b"only the first" not in project.stored_contents()
    assert project.json("du")["total"]["files"] == bytes_in_store(project) < size_before
    assert project.cli("restore", "last", "--to", "../out").status == 0
    assert snapshot(project.path / "../out") == snapshot(project.path)

    project.json("prune", "--older-than", "0s")
    assert bytes_in_store(project) == 0


def test_a_growing_data_file_is_kept_within_the_size_limit(project):
    chance = random.Random(1)
    data = b""
    for _ in range(6):
        data += chance.randbytes(20_000)
        with project.recorded(keep_recorded_mb=0.35), turn():
            project.write("data.bin", data)

    assert 220_000 < bytes_in_store(project) < 0.35 * 2**20
    assert project.cli("restore", "last", "--at", "1").status == 0
    assert (project.path / "data.bin").read_bytes() == data[:-20_000]


def test_files_of_a_journal_that_was_deleted_by_hand_are_pruned(project):
    record_one(project, {"a.txt": "a"})
    project.sandbox.journals()[0].unlink()
    project.json("prune", "--older-than", "7d")
    assert bytes_in_store(project) == 0


def test_a_running_run_keeps_what_it_shares_with_a_pruned_one(project):
    record_one(project, {"a.txt": "shared"})
    with project.recorded():
        pruned = project.sandbox.cli("prune", "--older-than", "0s")
    assert "Deleted 1 run" in pruned.stdout
    assert project.stored_contents() == [b"shared"]


def test_pruning_spares_what_a_look_in_progress_has_stored_or_reused(project):
    store = project.store
    with store.writing():
        for data in (b"reused", b"unneeded"):
            store.put(object_id(data), data)
            os.utime(store.object_path(object_id(data)), (1, 1))
    with store.writing():
        store.put(object_id(b"reused"), b"reused")
        store.put(object_id(b"new"), b"new")
        pruning.remove_unneeded(store)
        assert sorted(project.stored_contents()) == [b"new", b"reused"]


@pytest.mark.posix
def test_a_look_that_was_killed_keeps_nothing_from_being_pruned(project):
    code = f"""
        import os
        from sfa_logging._files.store import FileStore
        with FileStore({os.path.dirname(project.store.path)!r}).writing():
            os.kill(os.getpid(), 9)
    """
    assert project.sandbox.run(code, name="../looking.py", set_up="").returncode == -9
    record_one(project, {"a.txt": "stored after the kill"})

    project.json("prune", "--older-than", "0s")

    assert project.stored_contents() == []


def test_an_object_that_is_reused_just_as_it_is_deleted_stays(project, monkeypatch):
    store = project.store
    content_id = object_id(b"wanted")
    with store.writing():
        store.put(content_id, b"wanted")
    remove = pruning._remove_unless_used

    def reuse_first(*arguments):
        store.put(content_id, b"wanted")
        remove(*arguments)

    monkeypatch.setattr(pruning, "_remove_unless_used", reuse_first)
    pruning.remove_unneeded(store)
    assert project.stored_contents() == [b"wanted"]
