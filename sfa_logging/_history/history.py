"""Asking the execution log what ran."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from sfa_logging._base import settings
from sfa_logging._base.errors import NotFoundError
from sfa_logging._base.times import Moment, parse_moment
from sfa_logging._history.tree import TreeNode, session_tree
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.naming import Reference, locate
from sfa_logging._log.entry import Entry
from sfa_logging._log.query import Query

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class History:
    """The runs in a log and its archives. Asking creates nothing; no log means no runs.

    It is a hint, never an authority: summaries are cut and masked, and runs can be missing.

    A query may run while others append and rotate: it gives once each run that was there when it
    began, unless its archive is deleted first. There is no index, so finding a recent run takes the
    same time in any log, and finding none reads it all. Only the lines that can match are parsed.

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
        session: Reference | None = None,
        failed: bool | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        text: str | None = None,
        limit: int | None = None,
    ) -> Iterator[Entry]:
        """Yield the runs that meet every condition, newest first, reading only as far as needed.

        :param session: Named as in `load`, except that an id of your own choice must be whole:
            ``job-1`` never gives the runs of ``job-10``.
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
            failed=failed,
            since=None if since is None else parse_moment(since),
            until=None if until is None else parse_moment(until, end_of_day=True),
            text=text,
        )
        return islice(self._matching(query, session), limit)

    def last(
        self,
        *,
        agent: str | None = None,
        session: Reference | None = None,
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

    def tree(self, session_id: Reference) -> list[TreeNode]:
        """Return the runs that began a session, each with those that it started.

        The session is named as in `find`. An unknown one gives an empty list.
        """
        if not isinstance(session_id, (str, os.PathLike)):
            raise TypeError(f"session_id must be text, not {session_id!r}")
        finder, session, entries = self._session(session_id)
        return session_tree(finder, session, entries)

    def resolve_session(self, reference: Reference) -> str:
        """Return the id of the session that a reference names, as in `load`."""
        finder, name = locate(self._finder, reference)
        return finder.session(name)[0]

    def load(self, run_id: Reference) -> RecordedRun:
        """Return a recorded run; for a session, its top run. Raises `LookupError`.

        :param run_id: A run's or session's id, a unique prefix of either, ``last``, or the path
            of a pack, a journal or a checkpoint folder. A damaged pack raises `ValueError`.
        """
        finder, name = locate(self._finder, run_id)
        return finder.run(name)

    def _session(self, reference: Reference) -> tuple[RunFinder, str, Iterator[Entry]]:
        """A whole id is tried first, and is not mistaken for the start of a longer chosen one."""
        whole = os.fspath(reference)
        entries = self._finder.search(Query(session=whole))
        first = list(islice(entries, 1))
        if not first and not _UUID.fullmatch(whole):
            with suppress(NotFoundError):
                finder, name = locate(self._finder, reference)
                session, found = finder.session(name)
                if _UUID.fullmatch(session) or not session.startswith(whole):
                    return finder, session, iter(found)
        return self._finder, whole, chain(first, entries)

    def _matching(self, query: Query, session: Reference | None) -> Iterator[Entry]:
        if session is None:
            yield from self._finder.search(query)
        else:
            yield from filter(query.matches, self._session(session)[2])

    def __repr__(self) -> str:
        return f"History({self.path!r})"
