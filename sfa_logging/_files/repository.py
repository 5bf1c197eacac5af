"""Asking a repository about the work folder: what is ignored, staged and committed."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from typing import NamedTuple

from sfa_logging._files.entries import LINK_MODE, Differences, FileEntry, FileSignature
from sfa_logging._files.git import GitProcess, run_git, split_records
from sfa_logging._files.location import common_directory, git_directory

REMOTE_REFS = "refs/remotes/"
_RECORDED_REFS = ("refs/heads/", "refs/tags/", "refs/stash", REMOTE_REFS)
_SUBMODULE_MODE = 0o160000
# Git may convert a file with one of these attributes and leave its size as it was.
_CONVERTED_FILES = ":(exclude,attr:!filter !ident !working-tree-encoding)"
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1, "!": 1}  # by the kind of a line of `git status`


def is_recorded_ref(name: str) -> bool:
    """Tell whether a ref is part of a `GitState`. A remote's HEAD only names a branch."""
    is_remote_head = name.startswith(REMOTE_REFS) and name.endswith("/HEAD")
    return name.startswith(_RECORDED_REFS) and not is_remote_head


class GitState(NamedTuple):
    """Where a repository stands. `staged` has what the index holds otherwise than `head`."""

    head: str | None  # None before the first commit
    branch: str | None
    refs: dict[str, str]
    staged: Differences


class GitStatus:
    """The output of `git status`, with paths relative to the work folder."""

    def __init__(self, output: bytes, prefix: str) -> None:
        self.head: str | None = None
        self.branch: str | None = None
        self.staged: Differences = {}
        self.changed: set[str] = set()
        self.ignored: list[str] = []
        self._prefix = prefix
        for record in split_records(output):
            if record.startswith("# "):
                self._read_header(record)
            else:
                self._read_path(record)

    def _read_header(self, record: str) -> None:
        _, name, value = record.split(" ", 2)
        if name == "branch.oid" and value != "(initial)":
            self.head = value
        elif name == "branch.head" and value != "(detached)":
            self.branch = value

    def _read_path(self, record: str) -> None:
        """Take in one path's line of `git status --porcelain=v2`.

        A tracked file's fields are: 1, XY, submodule, three modes (HEAD, index, work tree), and two
        ids (HEAD, index). X is a dot if nothing is staged.
        """
        kind = record[0]
        *fields, path = record.split(" ", _FIELDS_BEFORE_PATH[kind])
        path = path.removeprefix(self._prefix)
        if kind == "!":
            self.ignored.append(path)
            return
        self.changed.add(path)
        is_staged = kind == "1" and not fields[1].startswith(".")
        if not is_staged:
            return
        index_mode = int(fields[4], 8)
        if index_mode == 0:
            self.staged[path] = None
        elif index_mode != _SUBMODULE_MODE:
            self.staged[path] = FileEntry(index_mode, fields[7])


class CommittedFile(NamedTuple):
    """A file in a commit. `size` is -1 if it was not asked for, or the blob is missing."""

    mode: int
    content_id: str
    size: int

    def entry(self, umask: int) -> FileEntry:
        """Return the entry of this file as git checks it out under a umask."""
        if self.mode == LINK_MODE:
            return FileEntry(LINK_MODE, self.content_id)
        permissions = 0o777 if self.mode & 0o100 else 0o666
        return FileEntry(0o100000 | (permissions & ~umask), self.content_id)


def committed_files(
    folder: str, commit: str, prefix: str, *, with_sizes: bool = False, timeout: float | None = None
) -> dict[str, CommittedFile]:
    """List a commit's files below a prefix such as ``src/``, without submodules."""
    arguments = ["ls-tree", "-r", "-z", "--full-tree"]
    if with_sizes:
        arguments.append("--long")
    arguments += [commit, "--", prefix or "."]
    output = run_git(folder, *arguments, timeout=timeout)
    files = {}
    for record in split_records(output):
        facts, _, path = record.partition("\t")
        fields = facts.split()
        size = -1
        if with_sizes and fields[-1].isdecimal():
            size = int(fields[-1])
        if fields[1] == "blob":
            files[path.removeprefix(prefix)] = CommittedFile(int(fields[0], 8), fields[2], size)
    return files


class Repository:
    """A repository as one folder of its work tree sees it. Nothing here writes to it."""

    def __init__(self, work_tree: str, folder: str) -> None:
        self.work_tree = work_tree
        self.folder = folder
        self.prefix = ""
        if folder != work_tree:
            self.prefix = os.path.relpath(folder, work_tree).replace(os.sep, "/") + "/"

    def ignored_among(self, paths: list[str], timeout: float | None = None) -> list[str]:
        """Return those of some paths in the folder that git ignores. "" is the folder itself."""
        lead = "./" + self.prefix  # Git would take a leading colon for an option.
        request = os.fsencode("".join(f"{lead}{path}\0" for path in paths))
        check = GitProcess(self.work_tree, "check-ignore", "-z", "--stdin", stdin=request)
        answer = check.output(timeout, statuses=(0, 1))
        return [path.removeprefix(lead) for path in split_records(answer)]

    def status(self, timeout: float) -> GitStatus:
        pathspec = []
        if self.prefix:
            pathspec = [f":(literal){self.prefix}"]
        output = run_git(
            self.work_tree,
            "status",
            "--porcelain=v2",
            "-z",
            "--branch",
            "--no-ahead-behind",
            "--no-renames",
            "--untracked-files=all",
            "--ignored=matching",
            "--ignore-submodules=all",
            "--",
            *pathspec,
            timeout=timeout,
        )
        return GitStatus(output, self.prefix)

    def refs(self, timeout: float) -> dict[str, str]:
        """Return the id of every ref, remote ones too."""
        output = GitProcess(self.work_tree, "show-ref").output(timeout, statuses=(0, 1))
        refs = {}
        for line in output.splitlines():
            target, _, name = os.fsdecode(line).partition(" ")
            refs[name] = target
        return refs

    def paths_that_status_may_miss(self, timeout: float) -> set[str]:
        """Return the tracked files that `git status` calls clean although their bytes may differ.

        Git does not check some files at the user's wish, and it converts others.
        """
        with ExitStack() as running:
            flagged = GitProcess(self.folder, "ls-files", "-z", "-v")
            running.callback(flagged.stop)
            converted = GitProcess(self.work_tree, "ls-files", "-z", "--", _CONVERTED_FILES)
            running.callback(converted.stop)
            records = split_records(flagged.output(timeout))
            paths = {record[2:] for record in records if not record.startswith("H")}
            for path in split_records(converted.output(timeout)):
                paths.add(path.removeprefix(self.prefix))
        return paths

    def fingerprint(self) -> dict[str, FileSignature]:
        """Return something that changes whenever HEAD, the index, a ref or the excludes do."""
        directory = git_directory(self.work_tree)
        if directory is None:
            return {}
        common = common_directory(directory)
        paths = [os.path.join(directory, name) for name in ("HEAD", "index")]
        for name in ("packed-refs", "refs/stash", "reftable/tables.list", "info/exclude", "config"):
            paths.append(os.path.join(common, name))
        for name in ("refs/heads", "refs/tags"):
            for folder, _, names in os.walk(os.path.join(common, name)):
                paths += [os.path.join(folder, ref) for ref in names]
        # Remote branches can be many. Git renames a file to change one, which shows in its folder.
        paths += [folder for folder, _, _ in os.walk(os.path.join(common, REMOTE_REFS))]
        signatures = {}
        for path in paths:
            with suppress(OSError):
                signatures[path] = FileSignature.of(os.lstat(path))
        return signatures
