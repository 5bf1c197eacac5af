"""The files of a live replay that the store could not take, kept until the run is pruned."""

from __future__ import annotations

import os
import shutil

from sfa_logging._scratch.copying import remove_tree
from sfa_logging._scratch.listing import FolderListing, list_folder


def kept_folder(journal_path: str) -> str:
    """Return the folder for the kept files of the run with this journal."""
    journal_folder, name = os.path.split(journal_path)
    return os.path.join(journal_folder, "scratch", name.removesuffix(".jsonl"))


def keep_files(written: FolderListing, journal_path: str) -> str:
    """Move some files out of a scratch folder, and return where they are now."""
    folder = kept_folder(journal_path)
    parent = os.path.dirname(folder)
    os.makedirs(parent, mode=0o700, exist_ok=True)
    with open(os.path.join(parent, ".gitignore"), "w", encoding="ascii") as file:
        file.write("*\n")  # The journals may lie in a repository.
    for path in [*written.files, *written.links]:
        destination = os.path.join(folder, path)
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        shutil.move(written.full_path(path), destination)
    return folder


def kept_bytes(journal_path: str) -> int:
    return list_folder(kept_folder(journal_path)).bytes


def remove_kept_files(journal_path: str) -> None:
    remove_tree(kept_folder(journal_path))
