"""Giving a copy repositories of its own, so that no git command in it can reach the real ones."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable
from contextlib import suppress

from sfa_logging._base.scratch_place import UNCOVERED_PREFIX, is_inside
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._files.errors import GitError
from sfa_logging._files.git import GitProcess, run_git, split_records
from sfa_logging._files.location import common_directory, git_directory
from sfa_logging._scratch.clear_away import remove_tree
from sfa_logging._scratch.copying import copy_listed
from sfa_logging._scratch.listing import FolderListing, FolderSize, is_larger_than, list_folder

# Past this size a repository's objects are read where they are, as git's "alternates".
LARGEST_COPIED_OBJECTS = FolderSize(20_000, 200 * MEGABYTE)
# `worktrees` points to the user's other checkouts. Each submodule gets its repository separately.
_NOT_ENTERED = ("objects", "lfs", "worktrees", "modules")
# What the main checkout has for itself, and a linked worktree must not take over.
_OF_THE_MAIN_CHECKOUT = ("HEAD", "index", "logs/HEAD", "config.worktree", "info/sparse-checkout")
_OF_A_LINKED_WORKTREE = ("commondir", "gitdir", "locked")
_STAND_IN_IDENTITY = {"user.name": "sfa-log replay", "user.email": "replay@localhost"}
_SHARING_SETTINGS = re.compile(rb"(?im)^\s*(worktree\s*=|bare\s*=\s*true)")


class PrivateRepositories:
    """The repositories of a copy: the folder's own, its submodules' and any nested ones."""

    def __init__(self) -> None:
        self._borrowed: dict[str, list[str]] = {}  # by `alternates` file, the folders in it

    def copy_all(self, listing: FolderListing, copy: str) -> None:
        for work_tree in listing.work_trees:
            directory = git_directory(listing.full_path(work_tree))
            if directory:
                self._copy(os.path.realpath(directory), os.path.join(copy, work_tree, ".git"))

    def _copy(self, directory: str, private: str) -> None:
        common = os.path.realpath(common_directory(directory))
        _copy_git_files(common, private)
        if common != directory:
            _remove_files(private, _OF_THE_MAIN_CHECKOUT)
            _copy_git_files(directory, private)
            _remove_files(private, _OF_A_LINKED_WORKTREE)
        self._add_objects(common, private)
        for name in ("config", "config.worktree"):
            _detach_config(os.path.join(private, name))

    def _add_objects(self, common: str, private: str) -> None:
        """Copy a repository's objects, or if they are large have git read them where they are."""
        objects = os.path.realpath(os.path.join(common, "objects"))
        private_objects = os.path.join(private, "objects")
        if _holds_large_files(common) or is_larger_than(objects, LARGEST_COPIED_OBJECTS):
            borrowed = [objects]
        else:
            copy_listed(list_folder(objects), private_objects)
            borrowed = _alternates_of(objects)
        if borrowed:
            alternates = os.path.join(private_objects, "info", "alternates")
            self._borrowed[alternates] = borrowed
            _write_lines(alternates, borrowed)

    def prepare_for_mount(self, real_folder: str) -> None:
        """Point the `alternates` files to where the real objects are once the mount hides them."""
        for alternates, folders in self._borrowed.items():
            uncovered = []
            for folder in folders:
                if is_inside(folder, real_folder):
                    folder = UNCOVERED_PREFIX + folder
                uncovered.append(folder)
            if os.path.exists(alternates):
                _write_lines(alternates, uncovered)


def _copy_git_files(directory: str, private: str) -> None:
    """Copy refs, index, config and hooks. A link becomes a copy, since git writes through it."""
    listing = list_folder(directory, not_entered=_NOT_ENTERED)
    listing.files = {path: s for path, s in listing.files.items() if not path.endswith(".lock")}
    links = [path for path in listing.links if path not in _NOT_ENTERED]
    listing.links = {}
    copy_listed(listing, private)
    for path in links:
        source = listing.full_path(path)
        destination = os.path.join(private, path)
        if path.startswith("hooks"):  # A hook may look for its own neighbours by the link.
            os.symlink(os.readlink(source), destination)
        elif os.path.isdir(source):
            copy_listed(list_folder(os.path.realpath(source)), destination)
        elif os.path.exists(source):
            shutil.copy2(source, destination)
    for name in ("lfs", "worktrees", "modules"):
        remove_tree(os.path.join(private, name))


def _holds_large_files(common: str) -> bool:
    """Tell whether a repository uses Git LFS, which finds its files beside borrowed objects."""
    return os.path.isdir(os.path.join(common, "lfs", "objects"))


def _alternates_of(objects: str) -> list[str]:
    """Return the folders that a repository itself borrows from, as absolute paths."""
    try:
        with open(os.path.join(objects, "info", "alternates"), "rb") as file:
            lines = os.fsdecode(file.read()).splitlines()
    except FileNotFoundError:
        return []
    folders = [line for line in lines if line and not line.startswith("#")]
    return [os.path.realpath(os.path.join(objects, folder)) for folder in folders]


def _detach_config(config: str) -> None:
    """Take out the settings that would have git work on another folder than the copy."""
    if not os.path.exists(config):
        return
    with open(config, "rb") as file:
        if not _SHARING_SETTINGS.search(file.read()):
            return
    outside = os.path.abspath(os.sep)  # In the copy, git would first follow these very settings.
    for key in ("core.worktree", "core.bare"):
        unset = GitProcess(outside, "config", "--file", config, "--unset-all", key)
        unset.output(statuses=(0, 5))  # 5: it was not set


def _remove_files(folder: str, names: Iterable[str]) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, name))


def _write_lines(path: str, lines: Iterable[str], mode: str = "wb") -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, mode) as file:
        file.write(os.fsencode("".join(line + "\n" for line in lines)))


def ignored_paths(work_tree: str) -> list[str]:
    """Return what git ignores. A folder that is ignored whole stands for all that it holds."""
    if git_directory(work_tree) is None:
        return []
    options = "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    try:
        paths = split_records(run_git(work_tree, "ls-files", *options))
    except GitError:
        return []
    return [path.removesuffix("/") for path in paths]


def hide_from_git(copy: str, paths: list[str]) -> None:
    """Have git in the copy go on seeing some paths as they are now, whatever we write there next.

    Otherwise our own changes would show in the agent's `git status`, and end up in its commits.
    """
    if not paths or not os.path.isdir(os.path.join(copy, ".git")):
        return
    info = os.path.join(copy, ".git", "info")
    index = _index_records(copy)
    for path in paths:
        full_path = os.path.join(copy, path)
        if os.path.islink(full_path):
            if path in index:
                run_git(copy, "update-index", "--skip-worktree", "--", path)
        elif os.path.isfile(full_path):
            _set_filter(copy, path, _freeze(copy, path))
        else:
            _write_lines(os.path.join(info, "exclude"), ["", _as_pattern(path)], "ab")
    files = [path for path in paths if not os.path.islink(os.path.join(copy, path))]
    _enter_anew(copy, files, index)


def hide_prefix_from_git(copy: str, paths: list[str], prefix: str) -> None:
    """Have git in the copy see some files without a text that we have put before a path in them."""
    if not paths or not os.path.isdir(os.path.join(copy, ".git")):
        return
    script = "s#" + re.sub(r"[][\\.*^$#]", r"\\\g<0>", prefix) + "##g"
    run_git(copy, "config", "filter.sfa-moved.clean", f"LC_ALL=C sed {shlex.quote(script)}")
    for path in paths:
        _set_filter(copy, path, "sfa-moved")
    _enter_anew(copy, paths, _index_records(copy))


def copy_identity(work_tree: str, copy: str) -> None:
    """Give a moved copy the author that an `includeIf` on its path gives the real repository."""
    if not os.path.isdir(os.path.join(copy, ".git")):
        return
    arguments = ("config", "-z", "--get-regexp", r"^user\.")
    real_query = GitProcess(work_tree, *arguments)  # The two run side by side.
    copy_query = GitProcess(copy, *arguments)
    in_real_folder = _settings_from(real_query)
    in_copy = _settings_from(copy_query)
    for key, value in in_real_folder.items():
        if in_copy.get(key) != value:
            run_git(copy, "config", key, value)


def supply_identity(copy: str) -> None:
    """Give a copy an author if git knows none, as in CI, so that a program can commit there."""
    if not os.path.isdir(os.path.join(copy, ".git")):
        return
    known = _settings_from(GitProcess(copy, "config", "-z", "--get-regexp", r"^user\."))
    for key, value in _STAND_IN_IDENTITY.items():
        if key not in known:
            run_git(copy, "config", key, value)


def _settings_from(query: GitProcess) -> dict[str, str]:
    settings = {}
    for record in split_records(query.output(statuses=(0, 1))):
        key, _, value = record.partition("\n")
        settings[key] = value
    return settings


def _as_pattern(path: str) -> str:
    return "/" + re.sub(r"([*?\[\\ ])", r"\\\1", path)


def _set_filter(copy: str, path: str, name: str) -> None:
    attribute = f"{json.dumps(_as_pattern(path), ensure_ascii=False)} filter={name}"
    _write_lines(os.path.join(copy, ".git", "info", "attributes"), ["", attribute], "ab")


def _enter_anew(copy: str, files: list[str], index: dict[str, str]) -> None:
    """Put files into the index again without their sizes, so that git compares their contents."""
    records = "".join(index[path] + "\0" for path in files if path in index)
    run_git(copy, "update-index", "-z", "--index-info", stdin=os.fsencode(records))


def _index_records(copy: str) -> dict[str, str]:
    records = split_records(run_git(copy, "ls-files", "-z", "--stage"))
    return {record.partition("\t")[2]: record for record in records}


def _freeze(copy: str, path: str) -> str:
    """Define a git filter that always gives a file's present contents, and return its name."""
    blob = run_git(copy, "hash-object", "-w", "--", path).decode().strip()
    name = f"sfa-{blob}"
    run_git(copy, "config", f"filter.{name}.clean", f"git cat-file blob {blob}")
    return name
