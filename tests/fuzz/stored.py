"""The targets for what is read from disk. Each input goes through some of the commands."""

import json
import os
import re
import shutil
import zlib
from contextlib import suppress

from sfa_logging._files.entries import object_header, object_id
from sfa_logging._files.reading import required_files
from sfa_logging._files.scratch import catch_up, undo_in_copy
from sfa_logging._replay.source import ReplaySource
from tests.fuzz.watch import CLEAR_ERRORS, Target, pick, run_command
from tests.support.sandbox import ROOT
from tests.support.scratches import apply_state

SAMPLES = ROOT / "tests/samples"
LOG_COMMANDS = [
    "list",
    "list --json",
    "list --failed --grep e",
    "tail",
    "tree last",
    "tree last --json",
    "show last",
    "report -o -",
    "stats",
    "stats --json --by model --by day",
    "stats --by project --by label",
    "export --include-content",
]
RUN_COMMANDS = [
    "show {run}",
    "show {run} --json",
    "show {run} --events",
    "cost {run}",
    "cost {run} --json",
    "tree {run}",
    "bundle {run}",
    "report {run} -o -",
    "pack {run} -o -",
    "diff {run} {run}",
    "requests --run {run}",
]
JOURNAL_COMMANDS = [
    *RUN_COMMANDS,
    "grep .",
    "stats --by tool --by project",
    "requests",
    "requests last",
    "list --unfinished",
    "du",
    "export --include-content",
    "prune --cheaper-than 9 --dry-run",
]
FILE_COMMANDS = [
    "files {run}",
    "files {run} .",
    "files {run} --patch",
    "files {run} --json",
    "show {run}",
    "pack {run} -o -",
    "bundle {run}",
    "report {run} -o -",
    "restore {run} --at 2 --to {folder}/out",
]
LABEL_COMMANDS = [
    "list",
    "list --label good --json",
    "show last",
    "stats --by label",
    "pack last -o -",
    "report -o -",
    "label last new",
    "label last good --remove",
    "prune --label good --dry-run",
]
RESTORE = "restore {run} --to {folder}/end"
MANIFEST = "runs/files/runs/editor-1798692235123452585.jsonl"
NEW_PRICE_ID = "4c3eb8af6a2521819cdbdcc43d829b86649269df"  # of `price.py` after the first call
FIRST_PART_ID = "72cbbda9188b3b8ec1c071f5f6a8a48e7475c029"  # of the table of files at the start


def samples(*patterns):
    """Return a function that reads the samples whose paths match."""

    def read():
        paths = []
        for pattern in patterns:
            paths += sorted(SAMPLES.glob(pattern))
        return [path.read_bytes() for path in paths]

    return read


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def copy_sample(name, folder):
    return shutil.copytree(SAMPLES / name, folder / "logs")


def write_journal(data, folder):
    """Store a journal under the id that it names, if that is a plain one. Return the id."""
    found = re.search(rb'"runId":"(\w[\w.-]{0,99})"', data)
    run_id = found[1].decode() if found else "run"
    write(folder / f"logs/runs/{run_id}.jsonl", data)
    return run_id


def log_seeds():
    logs = samples("*/executions.jsonl")()
    return [*logs, b"".join(logs)]


def read_log(data, folder):
    write(folder / "logs/executions.jsonl", data)
    return run_command(pick(LOG_COMMANDS, data))


def read_journal(data, folder):
    return run_command(pick(JOURNAL_COMMANDS, data), run=write_journal(data, folder))


def read_pack(data, folder):
    pack = write(folder / "run.pack.jsonl", data)
    return run_command(pick(RUN_COMMANDS, data), run=pack)


def pack_seeds_with_files():
    """A pack with a masked file is not restored in place, so there is one without, too."""
    (pack,) = samples("files-1/*.pack.jsonl")()
    return [pack, pack.replace(b',"masked":true', b"")]


def read_pack_with_files(data, folder):
    """Also restore it into a clone and prepare its replay there. A link leads out of the clone."""
    pack = write(folder / "run.pack.jsonl", data)
    run_command(pick([RESTORE, *FILE_COMMANDS], data), run=pack, folder=folder)
    shop = os.getcwd()
    clone = shutil.copytree(shop, folder / "clone")
    (clone / "a").symlink_to(shop)
    os.chdir(clone)
    try:
        is_restored = run_command("restore {run}", run=pack)
        with suppress(*CLEAR_ERRORS):
            prepare_scratch_copy(pack, clone, folder / "copy")
    finally:
        os.chdir(shop)
    return is_restored


def prepare_scratch_copy(pack, clone, copy):
    """Do to a copy what a replay does under `--from today`, under `recorded`, and to go live."""
    files = required_files(ReplaySource.find(os.environ["SFA_LOG_FILE"], str(pack)).top)
    shutil.copytree(clone, copy, symlinks=True)
    undo_in_copy(files, str(copy))
    apply_state(files.at_start(), str(copy), str(clone))
    catch_up(files, len(files.run.calls) + 1, str(copy))


def read_store(manifest, lines, data, folder):
    """Write a manifest whose folder is the current one, restore its run, and show it."""
    manifest.write_bytes(lines.replace(b'"/tmp/shop"', json.dumps(os.getcwd()).encode()))
    commands = [*FILE_COMMANDS, "du", "prune --older-than 0s"]
    is_restored = run_command(RESTORE, run="last", folder=folder)
    run_command(pick(commands, data), run="last", folder=folder)
    return is_restored


def read_manifest(data, folder):
    manifest = copy_sample("files-1", folder) / MANIFEST
    return read_store(manifest, data, data, folder)


def contents_seeds():
    """The stored objects as they are on disk, and what they hold."""
    stored = samples("files-1/runs/files/objects/*")()
    return stored + [zlib.decompress(data).partition(b"\0")[2] for data in stored]


def read_contents(data, folder):
    """Take the input for an object's bytes on disk, for a file's contents, or for a table."""
    logs = copy_sample("files-1", folder)
    objects = logs / "runs/files/objects"
    lines = (logs / MANIFEST).read_bytes()
    old_id = NEW_PRICE_ID
    if data.startswith(b"{"):
        old_id = FIRST_PART_ID
    if data.startswith(b"x"):  # as zlib's streams do
        write(objects / pick(sorted(os.listdir(objects)), data), data)
        return read_store(logs / MANIFEST, lines, data, folder)
    write(objects / object_id(data), zlib.compress(object_header("blob", data) + data))
    lines = lines.replace(old_id.encode(), object_id(data).encode())
    is_restored = read_store(logs / MANIFEST, lines, data, folder)
    if old_id == NEW_PRICE_ID:
        assert (folder / "end/price.py").read_bytes() == data
    return is_restored


def label_seeds():
    (document,) = samples("labels-1/runs/labels.json")()
    return [document, json.dumps(json.loads(document)).encode()]


def read_labels(data, folder):
    write(copy_sample("labels-1", folder) / "runs/labels.json", data)
    return run_command(pick(LABEL_COMMANDS, data))


TARGETS = {
    "log": Target(log_seeds, read_log),
    "journal": Target(samples("*/runs/*.jsonl"), read_journal),
    "pack": Target(samples("*/*.pack.jsonl"), read_pack),
    "pack-files": Target(pack_seeds_with_files, read_pack_with_files),
    "manifest": Target(samples(f"files-1/{MANIFEST}"), read_manifest),
    "contents": Target(contents_seeds, read_contents),
    "labels": Target(label_seeds, read_labels),
}
