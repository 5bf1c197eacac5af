"""The files of a live replay that the store could not take, kept until the run is pruned."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator

from sfa_logging._scratch.clear_away import remove_tree
from sfa_logging._scratch.listing import FolderListing, list_folder


def kept_folder(journal_path: str) -> str:
    """Return the folder for the kept files of the run with this journal."""
    journal_folder, name = os.path.split(journal_path)
    return os.path.join(journal_folder, "scratch", name.removesuffix(".jsonl"))


def keep_files(written: FolderListing, journal_path: str) -> str:
    """Copy some files out of a scratch folder, beside a run's journal. Return the new folder."""
    folder = kept_folder(journal_path)
    parent = os.path.dirname(folder)
    os.makedirs(parent, mode=0o700, exist_ok=True)
    with open(os.path.join(parent, ".gitignore"), "w", encoding="ascii") as file:
        file.write("*\n")  # The journals may lie in a repository.
    for source, destination in _places(written, folder):
        shutil.copy2(source, destination, follow_symlinks=False)
    return folder


def keep_files_temporarily(written: FolderListing, scratch_root: str) -> str:
    """Move some files into a new folder beside the scratch folder, which takes no more space."""
    folder = tempfile.mkdtemp(prefix="sfa-kept-", dir=os.path.dirname(scratch_root))
    for source, destination in _places(written, folder):
        os.rename(source, destination)
    return folder


def _places(written: FolderListing, folder: str) -> Iterator[tuple[str, str]]:
    """Yield each file's path and its new one in `folder`, after making the folders for that."""
    for path in [*written.files, *written.links]:
        destination = os.path.join(folder, path)
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        yield written.full_path(path), destination


def kept_bytes(journal_path: str) -> int:
    return list_folder(kept_folder(journal_path)).bytes


def remove_kept_files(journal_path: str) -> None:
    remove_tree(kept_folder(journal_path))
