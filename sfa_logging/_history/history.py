"""Asking the execution log what ran."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import islice

from sfa_logging._base import settings
from sfa_logging._base.times import Moment, parse_moment
from sfa_logging._history.tree import TreeNode, session_tree
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun
from sfa_logging._log.entry import Entry
from sfa_logging._log.query import Query


class History:
    """The runs in a log and its archives. Asking creates nothing; no log means no runs.

    It is a hint, never an authority: summaries are cut and masked, and runs can be missing.

    :param path: The log; by default the one that this process writes to, or would write to.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path: str = settings.own_log() if path is None else settings.parse("file", path)
        self._finder = RunFinder(self.path)

    @property
    def skipped_lines(self) -> int:
        """How many broken lines the latest query has come across."""
        return self._finder.skipped.count

    def find(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        failed: bool | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        text: str | None = None,
        limit: int | None = None,
    ) -> Iterator[Entry]:
        """Yield the runs that meet every condition, newest first, reading only as far as needed.

        :param session: A whole session id.
        :param failed: True for failures only, False for successes only.
        :param since: The earliest end: a `datetime`, a `date` (UTC), Unix seconds, a `timedelta`
            before now, or text such as ``"2h"`` or ``"2026-02-21"``.
        :param until: The latest end, likewise. A date includes that whole day.
        :param text: Sought, in any case, in the agent's name, the summaries and `meta`'s strings.
        """
        if limit is not None and limit < 0:
            raise ValueError(f"limit must be 0 or more, not {limit}")
        query = Query(
            agent=agent,
            session=session,
            failed=failed,
            since=None if since is None else parse_moment(since),
            until=None if until is None else parse_moment(until, end_of_day=True),
            text=text,
        )
        return islice(self._finder.search(query), limit)

    def last(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        failed: bool | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        text: str | None = None,
    ) -> Entry | None:
        """Return the newest run that `find` would yield, or None."""
        runs = self.find(
            agent=agent, session=session, failed=failed, since=since, until=until, text=text
        )
        return next(runs, None)

    def tree(self, session_id: str) -> list[TreeNode]:
        """Return the runs that began a session, each with those that it started.

        The id must be whole. An unknown session gives an empty list.
        """
        if not isinstance(session_id, str):
            raise TypeError(f"session_id must be text, not {session_id!r}")
        return session_tree(self._finder, session_id, self.find(session=session_id))

    def resolve_session(self, reference: str) -> str:
        """Return the id for a whole id, a unique prefix or ``last``. Raises `LookupError`."""
        return self._finder.session(reference)[0]

    def load(self, run_id: str) -> RecordedRun:
        """Return a recorded run by its id, a unique prefix or ``last``. Raises `LookupError`."""
        return self._finder.run(run_id)

    def __repr__(self) -> str:
        return f"History({self.path!r})"
