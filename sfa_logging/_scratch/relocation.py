"""Making a copy work at another path than its folder's, where no mount namespace hides that.

The copy stands at the folder's whole path below a temporary folder. So it has the same name and
the same awkward characters, and each spelling of its path only gains a prefix.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from sfa_logging._base.scratch_place import is_inside, moved_path
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._files.location import with_folder_moved
from sfa_logging._scratch.listing import FolderListing, list_folder
from sfa_logging._scratch.repositories import hide_from_git, hide_prefix_from_git
from sfa_logging._scratch.spellings import FolderMove, FolderSpellings

_MOST_NEIGHBOURS = 2000
_LARGEST_REWRITTEN = MEGABYTE
# These patterns are for a path with a slash before it, which is much quicker than `(^|/)`.
# The files in which installers write a project's or an environment's absolute path.
_INSTALLERS_FILE = re.compile(
    r"\.pth$|\.egg-link$|/pyvenv\.cfg$|\.dist-info/direct_url\.json$|/node_modules/\.bin/"
    r"|site-packages/_[^/]*editable[^/]*\.py$|/(bin|Scripts)/[Aa]ctivate[^/]*$"
)
# Scripts and settings, from which a program that we cannot guard may take the real folder's path.
_SETTINGS_SUFFIXES = {
    ".sh",
    ".bash",
    ".zsh",
    ".mk",
    ".make",
    ".cmake",
    ".ninja",
    ".env",
    ".ini",
    ".cfg",
    ".conf",
    ".toml",
    ".yaml",
    ".yml",
    ".json",
    ".properties",
}
_SETTINGS_NAME_STARTS = ("Makefile", "Justfile", "justfile", "CMakeCache.txt", ".env")
_INSTALLED = re.compile(r"/(site-packages|node_modules)/")
_PYTEST_CACHE = re.compile(r"__pycache__/[^/]*-pytest-[^/]*\.pyc$")


def mirrored_path(base: str, folder: str) -> str:
    """Return the place below `base` that has all the names of a folder's path."""
    names = re.split(r"[/\\]", folder.replace(":", "") if os.name == "nt" else folder)
    return os.path.join(base, *[name for name in names if name not in ("", ".", "..")])


def link_neighbours(folder: str, copy: str, base: str, skipped_prefix: str) -> None:
    """Link to what is beside and above the real folder, so that ``../shared`` still leads there."""
    real_parent = folder
    parent = copy
    while parent != base and real_parent != os.path.dirname(real_parent):
        real_parent = os.path.dirname(real_parent)
        parent = os.path.dirname(parent)
        for neighbour in _entries_of(real_parent):
            if neighbour.name == ".git" or neighbour.name.startswith(skipped_prefix):
                continue
            with suppress(OSError):  # The name is taken, or Windows allows no links.
                target = neighbour.path
                if neighbour.is_symlink() or os.name == "nt":  # It may lead into the folder.
                    target = moved_path(os.path.realpath(target), folder, copy)
                os.symlink(target, os.path.join(parent, neighbour.name), neighbour.is_dir())


def _entries_of(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(islice(entries, _MOST_NEIGHBOURS))
    return []


def relocate(copy: str, folder: str, ignored: set[str]) -> None:
    """Rewrite whatever in the copy would lead back to the real folder by its absolute path.

    Git is told to overlook that, except below the paths that it has `ignored` anyway.
    """
    listing = list_folder(copy)
    spellings = FolderSpellings([FolderMove(folder, copy)])
    new_targets = dict(_links_into(listing, folder))
    new_contents = dict(_rewritten_files(listing, spellings))
    changed = [*new_targets, *new_contents]
    hide_from_git(copy, [path for path in changed if not _is_below_any(path, ignored)])
    for path, target in new_targets.items():
        os.unlink(listing.full_path(path))
        os.symlink(target, listing.full_path(path))
    for path, data in new_contents.items():
        _overwrite(listing.full_path(path), data, listing.files[path])
    _relocate_scripts_and_settings(listing, folder, ignored, set(new_contents))
    for path in filter(_PYTEST_CACHE.search, listing.files):  # These name their source's path.
        os.unlink(listing.full_path(path))
    _relocate_git_settings(listing, folder, spellings)


def _relocate_scripts_and_settings(
    listing: FolderListing, folder: str, ignored: set[str], already_done: set[str]
) -> None:
    """Put the copy's path into those files. Git goes on seeing the real one, and any edit."""
    prefix = listing.root.removesuffix(folder)
    is_ambiguous = folder.count("/") < 2  # `/app` may as well be a path in a URL.
    if prefix == listing.root or is_ambiguous:
        return
    seen_by_git = []
    for path, status in listing.files.items():
        is_candidate = _is_script_or_settings(path) and not _INSTALLED.search(f"/{path}")
        if not is_candidate or path in already_done or status.st_size > _LARGEST_REWRITTEN:
            continue
        with open(listing.full_path(path), "rb") as file:
            data = file.read()
        new_data = with_folder_moved(data, folder, listing.root)
        if new_data != data:
            _overwrite(listing.full_path(path), new_data, status)
            if not _is_below_any(path, ignored):
                seen_by_git.append(path)
    hide_prefix_from_git(listing.root, seen_by_git, prefix)


def _is_script_or_settings(path: str) -> bool:
    name = path.rpartition("/")[2]
    suffix = name[name.rfind(".") :]
    return suffix in _SETTINGS_SUFFIXES or name.startswith(_SETTINGS_NAME_STARTS)


def _relocate_git_settings(copy: FolderListing, folder: str, spellings: FolderSpellings) -> None:
    """A hook may be a link into the folder, and the config may name its hooks or a remote there."""
    for work_tree in copy.work_trees:
        for link in _links_to_hooks(copy.full_path(work_tree)):
            target = os.readlink(link)
            os.unlink(link)
            os.symlink(moved_path(target, folder, copy.root), link)
        config = os.path.join(copy.full_path(work_tree), ".git", "config")
        with suppress(FileNotFoundError), open(config, "rb") as file:
            text = spellings.to_new(os.fsdecode(file.read()))
            _overwrite(config, os.fsencode(text), os.stat(config))


def _links_to_hooks(work_tree: str) -> list[str]:
    """Return the links in a repository's folder of hooks, or that folder if it is a link itself."""
    hooks = os.path.join(work_tree, ".git", "hooks")
    if os.path.islink(hooks):  # What lies behind it may be the user's own, and must not change.
        return [hooks]
    listing = list_folder(hooks)
    return [listing.full_path(path) for path in listing.links]


def _is_below_any(path: str, folders: set[str]) -> bool:
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path)


def _links_into(listing: FolderListing, folder: str) -> Iterator[tuple[str, str]]:
    """Yield each absolute link that leads into the real folder, with its target in the copy."""
    for path in listing.links:
        target = os.readlink(listing.full_path(path))
        if not os.path.isabs(target):
            continue
        if not is_inside(target, folder):
            target = os.path.realpath(target)
        if is_inside(target, folder):
            yield path, moved_path(target, folder, listing.root)


def _rewritten_files(
    listing: FolderListing, spellings: FolderSpellings
) -> Iterator[tuple[str, bytes]]:
    """Yield the path and new contents of each installer's file or `#!` script that changes."""
    for path, status in listing.files.items():
        is_installers = bool(_INSTALLERS_FILE.search(f"/{path}"))
        is_executable = bool(status.st_mode & stat.S_IXUSR)
        if status.st_size > _LARGEST_REWRITTEN or not (is_installers or is_executable):
            continue
        with open(listing.full_path(path), "rb") as file:
            head = file.read() if is_installers else _interpreter_lines(file.read(4096))
            new_head = _relocated_head(head, spellings)
            if new_head != head:
                file.seek(len(head))
                yield path, new_head + file.read()


def _interpreter_lines(start: bytes) -> bytes:
    """Return a script's `#!` line. For a path with spaces, pip names Python on a second line."""
    found = re.match(rb"#!.*\n(?:'''exec' .*\n)?", start)
    if found is None:
        return b""
    return found[0]


def _relocated_head(head: bytes, spellings: FolderSpellings) -> bytes:
    """Return the start of a file with the copy's path in place of the folder's.

    Linux ends a `#!` path at a space or after 255 bytes, so such a Python is started through `sh`.
    """
    found = re.fullmatch(rb"#!(\S+python[\d.]*)(.*)\n", head)
    if found:
        python = os.fsencode(spellings.to_new(os.fsdecode(found[1])))
        if python != found[1] and (len(python) >= 250 or b" " in python):
            return b"#!/bin/sh\n'''exec' \"%s\"%s \"$0\" \"$@\"\n' '''\n" % (python, found[2])
    return os.fsencode(spellings.to_new(os.fsdecode(head)))


def _overwrite(path: str, data: bytes, status: os.stat_result) -> None:
    os.chmod(path, stat.S_IRUSR | stat.S_IWUSR)
    with open(path, "wb") as file:
        file.write(data)
    os.chmod(path, stat.S_IMODE(status.st_mode))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # `restore` knows a file by this.
