"""Recording one run's files: each look stores what is new, and adds a line to the manifest.

A look is one inspection of the work folder, such as before an LLM call. What it found is accepted
only once it is written, so that the next look finds it again after an interruption.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from sfa_logging._base.runtime import now
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._files import limits
from sfa_logging._files.entries import Differences, FileEntry, FileSignature, Omission, object_id
from sfa_logging._files.errors import DamagedStoreError, LimitError
from sfa_logging._files.git import as_lines, object_sizes, read_objects, run_git
from sfa_logging._files.location import WorkFolder
from sfa_logging._files.manifest import Line, Look, ManifestEncoder, RunStart, encode_line
from sfa_logging._files.privacy import SecretSearch, is_credential_path
from sfa_logging._files.repository import REMOTE_REFS, GitState, committed_files, is_recorded_ref
from sfa_logging._files.scanning import Deadline
from sfa_logging._files.store import FileStore, append_to
from sfa_logging._files.watching import Changes, FolderWatcher
from sfa_logging._masking.text import known_patterns, mask_certain


class ContentKeeper:
    """Puts one run's contents into the store, within the limits and without known secrets."""

    def __init__(self, store: FileStore) -> None:
        self.store = store
        self.kept_ids: set[str] = set()
        self._secret_ids = store.secret_ids()
        self.search = SecretSearch()
        self._searched_in_git: set[str] = set()
        self._bytes_in_look = 0
        self._bytes_in_run = 0

    def begin_look(self) -> None:
        self._bytes_in_look = 0
        self.withdraw_new_secrets()

    def withdraw_new_secrets(self) -> None:
        """Delete the contents that hold a secret which was learnt after they were stored."""
        searched = self.search.secrets
        self.search = SecretSearch()
        if self.search.secrets <= searched:
            return
        self._searched_in_git = set()
        for content_id in list(self.kept_ids):
            with suppress(FileNotFoundError, DamagedStoreError):
                _, data = self.store.read(content_id)
                if self.search.finds_one_in(data):
                    self.store.withdraw_secret(content_id)
                    self.kept_ids.remove(content_id)
                    self._secret_ids.add(content_id)

    def keep(self, content_id: str, data: bytes, kind: str = "blob") -> Omission | None:
        """Store contents, or return the reason not to. Raises `LimitError`."""
        if content_id in self.kept_ids and os.path.exists(self.store.object_path(content_id)):
            return None
        if content_id in self._secret_ids:
            return Omission.SECRET
        if self.search.finds_one_in(data):
            # A subagent or an earlier run may have stored it, without knowing the secret.
            if os.path.exists(self.store.object_path(content_id)):
                self.store.withdraw_secret(content_id)
            return Omission.SECRET
        self._count(len(data))
        self.store.put(content_id, data, kind)
        self.kept_ids.add(content_id)
        return None

    def search_git(self, folder: str, ids: set[str], timeout: float) -> set[str]:
        """Return those of these git objects that hold a known secret. Each is searched once."""
        if not self.search.secrets:
            return set()
        contents = read_objects(folder, ids - self._searched_in_git, timeout)
        found = {found_id for found_id, _, data in contents if self.search.finds_one_in(data)}
        self._searched_in_git |= ids
        return found

    def keep_table_part(self, data: bytes) -> str:
        part_id = object_id(data)
        self.store.put(part_id, data)
        return part_id

    def _count(self, size: int) -> None:
        """Add to the bytes stored, and raise `LimitError` past a limit."""
        self._bytes_in_look += size
        self._bytes_in_run += size
        if self._bytes_in_look > limits.MOST_BYTES_PER_LOOK:
            megabytes = limits.MOST_BYTES_PER_LOOK // MEGABYTE
            raise LimitError(f"one look found over {megabytes:,} MB to store")
        if self._bytes_in_run > limits.MOST_BYTES_PER_RUN:
            megabytes = limits.MOST_BYTES_PER_RUN // MEGABYTE
            raise LimitError(f"the run has stored {megabytes:,} MB")


class GitRecorder:
    """Follows HEAD, the refs and the index, and keeps the objects that the run adds to them.

    Git may drop those later, and in a scratch folder the whole repository goes.
    """

    def __init__(self, watcher: FolderWatcher, keeper: ContentKeeper) -> None:
        self._watcher = watcher
        self._keeper = keeper
        self._state: GitState | None = None
        self._known_tips: set[str] = set()
        self._own_objects: set[str] = set()
        self._unaccepted: tuple[GitState, set[str]] | None = None

    def look(self, deadline: Deadline) -> tuple[GitState | None, list[str]]:
        """Return the repository's state if it is a new one, and the commit objects just kept."""
        repository = self._watcher.repository
        status = self._watcher.scanner.status
        if not (repository and status and self._watcher.scanner.has_repository_changed):
            return None, []
        all_refs = repository.refs(deadline.seconds_left())
        refs = {name: all_refs[name] for name in all_refs if is_recorded_ref(name)}
        tips = {refs[name] for name in refs if not name.startswith(REMOTE_REFS)}
        if status.head:
            tips.add(status.head)
        kept = []
        if self._state is None:  # At the first look, no commit is the run's own.
            tips.update(all_refs.values())
        else:
            kept = self._keep_commits(tips - self._known_tips, deadline)
            if status.head and status.head != self._state.head:
                self._refer_to(status.head, repository.prefix, deadline)
        self._keep_staged(status.staged)
        state = GitState(status.head, status.branch, refs, status.staged)
        self._unaccepted = state, tips
        if state == self._state and not kept:
            return None, []
        return state, kept

    def accept(self) -> None:
        """Take the last look as recorded."""
        if self._unaccepted:
            self._state, tips = self._unaccepted
            self._known_tips |= tips

    def _keep_commits(self, tips: set[str], deadline: Deadline) -> list[str]:
        """Store the objects that these new tips add, and return the ids of those stored."""
        if not tips:
            return []
        folder = self._watcher.folder
        revisions = as_lines([*tips, *("^" + tip for tip in self._known_tips)])
        arguments = "rev-list", "--objects", "--ignore-missing", "--stdin"
        output = run_git(folder, *arguments, stdin=revisions, timeout=deadline.seconds_left())
        allowed = []
        for line in output.splitlines():
            new_id, _, path = os.fsdecode(line).partition(" ")
            self._own_objects.add(new_id)
            if not is_credential_path(path):
                allowed.append(new_id)
        if len(allowed) > limits.MOST_COMMIT_OBJECTS:
            return []
        return self._keep_objects(allowed, deadline.seconds_left())

    def _keep_objects(self, ids: list[str], timeout: float) -> list[str]:
        """Copy objects from the repository, and return the ids of those that the store took."""
        if not ids:
            return []
        folder = self._watcher.folder
        sizes = object_sizes(folder, ids, timeout)
        small = [one for one in sizes if sizes[one] <= self._watcher.largest_file]
        if sum(sizes[one] for one in small) > limits.MOST_COMMIT_BYTES:
            return []
        kept = []
        for found_id, kind, data in read_objects(folder, small, timeout):
            if self._keeper.keep(found_id, data, kind) is None:
                kept.append(found_id)
        return kept

    def _refer_to(self, head: str, prefix: str, deadline: Deadline) -> None:
        """Note that git has the files of a commit that was checked out, so they are not copied."""
        if head in self._own_objects:
            return
        files = committed_files(self._watcher.folder, head, prefix, timeout=deadline.seconds_left())
        self._watcher.ids_in_git.update(file.content_id for file in files.values())

    def _keep_staged(self, staged: Differences) -> None:
        """Store the staged contents that neither the store nor a commit has."""
        missing = []
        for path, entry in staged.items():
            if entry is None or entry.content_id is None or is_credential_path(path):
                continue
            is_at_hand = entry.content_id in self._keeper.kept_ids
            if not is_at_hand and entry.content_id not in self._watcher.ids_in_git:
                missing.append(entry.content_id)
        self._keep_objects(missing, limits.LONGEST_LOOK_SECONDS)


def _with_masked_names(entries: Differences, search: SecretSearch) -> Differences:
    """List a path that holds a secret, as `wget` makes from a URL, as masked and not stored."""
    masked: Differences = {}
    for path, entry in entries.items():
        if not search.finds_one_in_name(path):
            masked[path] = entry
        elif entry:
            masked[mask_certain(path)] = FileEntry(omission=Omission.SECRET)
    return masked


def _without_secret_refs(git: GitState | None, search: SecretSearch) -> GitState | None:
    if git is None:
        return None
    refs = {name: target for name, target in git.refs.items() if not search.finds_one_in_name(name)}
    branch = git.branch
    if branch and search.finds_one_in_name(branch):
        branch = None
    return GitState(git.head, branch, refs, _with_masked_names(git.staged, search))


def _without_secret_names(look: Look, search: SecretSearch) -> Look:
    changes: Changes = {}
    for path, (before, after) in look.changes.items():
        if not search.finds_one_in_name(path):
            changes[path] = before, after
        elif after:
            changes[mask_certain(path)] = None, FileEntry(omission=Omission.SECRET)
    return look._replace(changes=changes, git=_without_secret_refs(look.git, search))


class FilesRecorder:
    """Records one folder for one run. After an error, `stop` it; after Ctrl-C, it can go on."""

    def __init__(
        self,
        work_folder: WorkFolder,
        store: FileStore,
        run_id: str,
        own_paths: Callable[[], Iterable[str]],
    ) -> None:
        self.store = store
        self.run_id = run_id
        self._work_folder = work_folder
        self._keeper = ContentKeeper(store)
        self._encoder = ManifestEncoder(self._keeper.keep_table_part)
        self._watcher = FolderWatcher(work_folder.path, self._keeper.keep, own_paths)
        self._watcher.real_folder = work_folder.real_path
        self._git = GitRecorder(self._watcher, self._keeper)
        self._ignored_at_start: dict[str, FileSignature] | None = None
        self._look_time = now()
        self._changed_ids_in_git: set[str] = set()
        self._patterns: list[str] = []

    def start(self, session_id: str, *, keeps_ignored: bool = False) -> None:
        """Take the first look. With `keeps_ignored`, the last one stores changed ignored files."""
        self.store.create()
        with suppress(FileNotFoundError):  # An earlier run of this id may have lost its journal.
            os.unlink(self.store.manifest_path(self.run_id))
        deadline = Deadline()
        watcher = self._watcher
        replay = self._work_folder.replay
        watcher.scan(deadline)
        with self.store.writing():
            files = watcher.read_start()
            git, _ = self._git.look(deadline)
            start = RunStart(
                time=self._look_time,
                folder=self._work_folder.real_path,
                session_id=session_id,
                umask=watcher.umask,
                git=_without_secret_refs(git, self._keeper.search),
                files=_with_masked_names(files, self._keeper.search),
                subfolder=watcher.repository.prefix if watcher.repository else "",
                replay_of=replay.replayed_run_id if replay else None,
                is_scratch=bool(replay and replay.copy),
            )
            self._append(self._encoder.start(start))
        self._accept()
        self._note_patterns()
        if keeps_ignored:
            self._ignored_at_start = dict(watcher.ignored_files())
            # The scratch folder is thrown away, so a large result would be lost with it.
            watcher.largest_file = limits.MOST_COMMIT_BYTES

    def look(self, *, is_last: bool = False) -> None:
        """Record what has changed since the last look."""
        self._look_time = now()
        deadline = Deadline()
        self._keeper.begin_look()
        self._note_patterns()
        if self._watcher.scan(deadline) or self._watcher.scanner.has_repository_changed:
            with self.store.writing():
                git, commit_objects = self._git.look(deadline)
                changes = self._watcher.read_changes()
                self._append_look(Look(self._look_time, changes, git, commit_objects))
        self._accept()
        self._note_committed_secrets(deadline)
        if is_last and self._ignored_at_start is not None:
            with self.store.writing():
                changes = self._changed_ignored_files()
                look = Look(
                    self._look_time, changes, git=None, commit_objects=[], is_of_ignored=True
                )
                self._append_look(look)
        if is_last:
            self._append({"type": "end", "time": now()})

    def _note_committed_secrets(self, deadline: Deadline) -> None:
        """List in the manifest those of git's versions of changed files that hold a secret.

        A diff would show git's version of a file, in a process that may not know its secret.
        """
        timeout = deadline.seconds_left()
        found = self._keeper.search_git(self._watcher.folder, self._changed_ids_in_git, timeout)
        if found:
            self._append({"type": "masking", "time": now(), "ids": sorted(found)})

    def _note_patterns(self) -> None:
        """Write the secret patterns to the manifest, if they have changed.

        A pattern that was given in code is unknown to the commands that show the files.
        """
        patterns = known_patterns()
        if patterns != self._patterns:
            self._append({"type": "masking", "time": now(), "patterns": patterns})
            self._patterns = patterns

    def _append_look(self, look: Look) -> None:
        """Write a look that found something, and note which of its contents only git has."""
        look = _without_secret_names(look, self._keeper.search)
        if look.changes or look.git:
            self._append(self._encoder.look(look))
        for sides in look.changes.values():
            for side in filter(None, sides):
                if side.content_id and side.content_id in self._watcher.ids_in_git:
                    self._changed_ids_in_git.add(side.content_id)

    def _accept(self) -> None:
        self._git.accept()
        self._watcher.accept()

    def _changed_ignored_files(self) -> Changes:
        """Store the ignored files that are new or changed since the start, and return them."""
        at_start = self._ignored_at_start or {}
        changes: Changes = {}
        for path, signature in self._watcher.ignored_files():
            before = at_start.get(path)
            if before == signature:
                continue
            entry = self._watcher.read_file(path, signature)
            if entry and before:
                changes[path] = before.omitted(Omission.IGNORED), entry
            elif entry:
                changes[path] = None, entry
        return changes

    def withdraw_new_secrets(self) -> None:
        self._keeper.withdraw_new_secrets()

    def stop(self, reason: str) -> None:
        """Note that the folder is unknown from the look that failed."""
        path = self.store.manifest_path(self.run_id)
        with suppress(OSError):  # Readers also notice a manifest that has no end.
            if os.path.exists(path):
                line = {"type": "stop", "time": self._look_time, "reason": reason}
                append_to(path, encode_line(line))

    def _append(self, line: Line) -> None:
        path = self.store.manifest_path(self.run_id)
        if line["type"] != "start" and not os.path.exists(path):
            raise DamagedStoreError(f"{path} was deleted during its run")
        append_to(path, encode_line(line))

    def move(self, store: FileStore, run_id: str) -> None:
        """Move the run's manifest and contents, after its journal got another name or folder."""
        from sfa_logging._files.pruning import ids_needed_by, remove_unneeded

        old_manifest = self.store.manifest_path(self.run_id)
        store.create()
        with store.writing():
            if store.path != self.store.path:
                for needed_id in ids_needed_by(self.store, old_manifest, parts={}):
                    with suppress(FileNotFoundError):  # Git has it.
                        kind, data = self.store.read(needed_id)
                        store.put(needed_id, data, kind)
            with open(old_manifest, "rb") as file:
                append_to(store.manifest_path(run_id), file.read())
        os.unlink(old_manifest)
        if store.path != self.store.path:
            remove_unneeded(self.store)
        self.store = store
        self._keeper.store = store
        self.run_id = run_id
