"""What may not be there once the soak run's agents have ended: secrets, processes and folders."""

import gzip
import os
import signal
import time
import zlib
from contextlib import suppress

from sfa_logging._scratch.clear_away import processes_with
from tests.soak.ground import SECRET

GRACE_SECONDS = 30


def remaining(find):
    """Return what a function still finds after the time that clearing away may take."""
    deadline = time.monotonic() + GRACE_SECONDS
    while find() and time.monotonic() < deadline:
        time.sleep(0.1)
    return find()


def account_for_processes(ground):
    """Each process of this soak run has inherited its temporary folder. Only Linux can tell."""
    left = remaining(lambda: processes_with("TMPDIR", str(ground.temporary)))
    ground.check(not left, f"processes are left: {left}")
    for process_id in left:
        with suppress(ProcessLookupError):
            os.kill(process_id, signal.SIGKILL)


def account_for_temporary_files(ground):
    """What a kill has left must go when, a month later, another run needs such a folder."""
    long_ago = time.time() - 30 * 86_400
    for path in ground.temporary.rglob("*"):
        os.utime(path, (long_ago, long_ago), follow_symlinks=False)
    ground.count("temporary folders that kills left for later", len(os.listdir(ground.temporary)))
    ground.cli("python", "--max-calls=1", "-c", "0")
    left = [name for name in os.listdir(ground.temporary) if name.startswith("sfa-")]
    ground.check(not left, f"temporary files are left: {left}")


def account_for_secrets(ground):
    """Search all that we wrote, apart from the user's files that a live replay could not store."""
    skipped = (ground.work, ground.repositories, ground.log.parent / "runs/scratch")
    for path in ground.root.rglob("*"):
        if path.is_file() and not any(map(path.is_relative_to, skipped)):
            ground.check(SECRET.encode() not in unpacked(path), f"the secret is in {path}")


def unpacked(path):
    data = path.read_bytes()
    with suppress(zlib.error, EOFError):  # A killed process may have written only a part.
        if path.parent.name == "objects":
            return zlib.decompressobj().decompress(data)
        if path.suffix == ".gz":
            return gzip.decompress(data)
    return data
