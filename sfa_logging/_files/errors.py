"""What can go wrong with a run's files. Each message is meant for the user."""

from __future__ import annotations

from sfa_logging._base.errors import CommandError


class FilesError(CommandError):
    """A run's files cannot be recorded, read or written."""


class GitError(FilesError):
    """Git is missing, failed or took too long."""


class MissingCommitError(FilesError):
    """The repository lacks the commit that a run started from."""


class DamagedStoreError(FilesError):
    """Something that was stored is missing, or is not what was stored."""


class LimitError(FilesError):
    """A folder has more files or bytes, or takes more time, than a look may."""
