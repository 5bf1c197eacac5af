"""The files in a pack: each run's manifest, and the masked contents that a clone does not have.

A pack is one file with a run and its subagents, made to be shared. A look is one inspection of the
work folder during a run, and the manifest lists what each look found changed.
"""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress

from sfa_logging._base.printable import is_binary_data
from sfa_logging._files.entries import Differences, FileEntry, Omission, object_id
from sfa_logging._files.errors import DamagedStoreError, MissingCommitError
from sfa_logging._files.manifest import Line, Look, Manifest, ManifestEncoder, encode_line
from sfa_logging._files.masking import masked_contents
from sfa_logging._files.privacy import is_credential_path
from sfa_logging._files.reading import RunFiles
from sfa_logging._files.repository import GitState
from sfa_logging._masking.text import mask_certain

_FileVersion = tuple[str, str]  # a path, and the id of contents that it had


class FilesPacker:
    """Turns the files of several runs into lines. Call `contents_lines` for all runs first."""

    def __init__(self) -> None:
        self.taken_paths: set[str] = set()
        self.masked_paths: set[str] = set()
        self._written_ids: set[str] = set()
        # The id under which the pack has a version, or the reason why it does not have it.
        self._packed_as: dict[_FileVersion, str | Omission] = {}

    def contents_lines(self, files: RunFiles) -> Iterator[bytes]:
        """Yield a line for each of a run's contents that the pack does not have yet."""
        needed, optional = _versions_in(files)
        paths_by_id: dict[str, list[str]] = {}
        for path, content_id in sorted((needed | optional) - self._packed_as.keys()):
            if is_credential_path(path):
                self._packed_as[path, content_id] = Omission.CREDENTIAL
            elif content_id in files.manifest.unshown_ids:
                self._packed_as[path, content_id] = Omission.SECRET
            else:
                paths_by_id.setdefault(content_id, []).append(path)
        for content_id, data in files.contents.available(paths_by_id):
            for path in paths_by_id[content_id]:
                yield from self._pack_version(path, content_id, data)
        missing = needed - self._packed_as.keys()
        if missing:
            path, content_id = min(missing)
            raise DamagedStoreError(
                f"cannot pack {path}: {files.contents.why_missing(content_id)}."
                " --no-files packs the run without its files"
            )

    def _pack_version(self, path: str, content_id: str, data: bytes) -> Iterator[bytes]:
        """Mask one version of a file, and yield its line unless the pack has those contents."""
        masked = masked_contents(path, data)
        if masked is None:
            self._packed_as[path, content_id] = Omission.SECRET
            return
        # The true id of a masked file would let a guess at its password be checked.
        packed_id = content_id
        if masked != data:
            packed_id = object_id(masked, len(content_id))
            self.masked_paths.add(mask_certain(path))
        self._packed_as[path, content_id] = packed_id
        self.taken_paths.add(mask_certain(path))
        if packed_id not in self._written_ids:
            self._written_ids.add(packed_id)
            yield encode_line({"id": packed_id, **_contents_field(masked)})

    def manifest_lines(self, files: RunFiles) -> Iterator[bytes]:
        """Yield a run's manifest with masked names, and with the ids that the pack uses."""
        manifest = files.manifest
        encoder = ManifestEncoder()
        start = manifest.start._replace(
            folder=mask_certain(manifest.start.folder),
            subfolder=mask_certain(manifest.start.subfolder),
            git=self._packed_git_state(manifest.start.git),
            files=self._packed_entries(manifest.start.files),
        )
        yield encode_line(encoder.start(start))
        for look in _shared_looks(manifest):
            changes = {}
            for path, (before, after) in look.changes.items():
                changes[mask_certain(path)] = (
                    self._packed_entry(path, before),
                    self._packed_entry(path, after),
                )
            packed = look._replace(
                changes=changes, git=self._packed_git_state(look.git), commit_objects=[]
            )
            yield encode_line(encoder.look(packed))
        if manifest.stop_reason:
            reason = mask_certain(manifest.stop_reason)
            yield encode_line({"type": "stop", "time": manifest.stop_time, "reason": reason})
        elif manifest.end_time:
            yield encode_line({"type": "end", "time": manifest.end_time})

    def _packed_git_state(self, git: GitState | None) -> GitState | None:
        """Mask a repository's state. A ref with a secret in its name is left out."""
        if git is None:
            return None
        refs = {name: target for name, target in git.refs.items() if mask_certain(name) == name}
        branch = git.branch and mask_certain(git.branch)
        return GitState(git.head, branch, refs, self._packed_entries(git.staged))

    def _packed_entries(self, entries: Differences) -> Differences:
        return {
            mask_certain(path): self._packed_entry(path, entry) for path, entry in entries.items()
        }

    def _packed_entry(self, path: str, entry: FileEntry | None) -> FileEntry | None:
        """Return an entry with the id of its masked contents, or the reason why it has none."""
        if entry is None or entry.content_id is None:
            return entry
        packed = self._packed_as.get((path, entry.content_id), entry.content_id)
        if isinstance(packed, Omission):
            return FileEntry(entry.mode, omission=packed, stamp="packed")
        is_masked = entry.is_masked or packed != entry.content_id
        return FileEntry(entry.mode, packed, is_masked=is_masked)


def _shared_looks(manifest: Manifest) -> list[Look]:
    """Return the looks to pack: all but that of the ignored files which a live replay wrote.

    Those were stored only so that `sfa-log restore` can bring them to the real folder.
    """
    return [look for look in manifest.looks if not look.is_of_ignored]


def _contents_field(data: bytes) -> Line:
    """Return a line's `text` for contents in UTF-8, and its `base64` for any others."""
    if not is_binary_data(data):
        with suppress(UnicodeDecodeError):
            return {"text": data.decode()}
    return {"base64": base64.b64encode(data).decode()}


def _versions_in(files: RunFiles) -> tuple[set[_FileVersion], set[_FileVersion]]:
    """Return the versions that a replay needs, and those that only a diff or git's index needs."""
    manifest = files.manifest
    needed = _with_contents(manifest.start.files.items())
    with suppress(MissingCommitError):
        needed -= _with_contents(files.base.entries.items())  # Only their permissions differ.
    optional: set[_FileVersion] = set()
    for git in (manifest.start.git, *(look.git for look in manifest.looks)):
        if git:
            optional |= _with_contents(git.staged.items())
    for look in _shared_looks(manifest):
        for path, (before, after) in look.changes.items():
            optional |= _with_contents([(path, before)])
            needed |= _with_contents([(path, after)])
    return needed, optional


def _with_contents(entries: Iterable[tuple[str, FileEntry | None]]) -> set[_FileVersion]:
    """Return the path and content id of each entry that has contents."""
    return {(path, entry.content_id) for path, entry in entries if entry and entry.content_id}
