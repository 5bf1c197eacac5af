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
from sfa_logging._journal.labels import read_labels
from sfa_logging._journal.model import RecordedRun
from sfa_logging._journal.naming import Reference, locate
from sfa_logging._log.entry import Entry
from sfa_logging._log.query import Query

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class History:
    """The runs in a log and its archives. Asking creates nothing; no log means no runs::

        history = sfa_logging.History()
        for entry in history.find(failed=True, since="1d"):
            print(entry.agent, entry.output_summary)

    It is a hint, never an authority: summaries are cut and masked, and runs can be missing.

    A query may run while others append and rotate: it gives once each run that was there when it
    began, unless its archive is deleted first. There is no index, so finding a recent run takes the
    same time in any log, and finding none reads it all. Only the lines that can match are parsed.

    :param path: The log; by default the one that this process writes to, or would write to.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if path is None:
            self.path: str = settings.own_log()
        else:
            self.path = settings.parse("file", path)
        self._finder = RunFinder(self.path)

    @property
    def skipped_lines(self) -> int:
        """How many broken lines the latest query has come across.

        Example::

            entries = list(history.find())
            if history.skipped_lines:
                print("the log is damaged")
        """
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
        label: str | None = None,
        limit: int | None = None,
    ) -> Iterator[Entry]:
        """Yield the runs that meet every condition, newest first, reading only as far as needed::

            spent = sum(entry.cost or 0 for entry in history.find(agent="coder", since="7d"))

        :param agent: The agent's whole name.
        :param session: Named as in `load`, except that an id of your own choice must be whole:
            ``job-1`` never gives the runs of ``job-10``.
        :param failed: True for failures only, False for successes only.
        :param since: The earliest end: a `datetime`, a `date` (UTC), Unix seconds, a `timedelta`
            before now, or text such as ``"2h"`` or ``"2026-02-21"``.
        :param until: The latest end, likewise. A date includes that whole day.
        :param text: Sought, in any case, in the agent's name, the summaries and `meta`'s strings.
        :param label: A label that ``sfa-log label`` has given to the run.
        :param limit: The most runs to yield.
        """
        if limit is not None and limit < 0:
            raise ValueError(f"limit must be 0 or more, not {limit}")
        query = Query(agent=agent, failed=failed, text=text, label=label)
        if label is not None:
            query.labelled_ids = read_labels(self._finder).runs_with(label)
        if since is not None:
            query.since = parse_moment(since)
        if until is not None:
            query.until = parse_moment(until, end_of_day=True)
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
        label: str | None = None,
    ) -> Entry | None:
        """Return the newest run that `find` would yield, or None.

        Example::

            if history.last(agent="backup", failed=False, since="1d") is None:
                print("no backup has succeeded for a day")
        """
        runs = self.find(
            agent=agent,
            session=session,
            failed=failed,
            since=since,
            until=until,
            text=text,
            label=label,
        )
        return next(runs, None)

    def tree(self, session_id: Reference) -> list[TreeNode]:
        """Return the runs that began a session, each with those that it started::

            for root in history.tree("last"):
                for level, node in root.walk():
                    print("  " * level + node.agent, node.status)

        The session is named as in `find`. An unknown one gives an empty list.
        """
        if not isinstance(session_id, (str, os.PathLike)):
            raise TypeError(f"session_id must be text, not {session_id!r}")
        finder, session, entries = self._session(session_id)
        return session_tree(finder, session, entries)

    def resolve_session(self, reference: Reference) -> str:
        """Return the id of the session that a reference names, as in `load`::

            session_id = history.resolve_session("last")

        Raises `LookupError` if it names none, or several.
        """
        finder, name = locate(self._finder, reference)
        return finder.session(name)[0]

    def load(self, run_id: Reference) -> RecordedRun:
        """Return a recorded run; for a session, its top run. Raises `LookupError`::

            for call in history.load("last").calls:
                print(call.call_number, call.name, call.cost)

        :param run_id: A run's or session's id, a unique prefix of either, ``last``, or the path
            of a pack, a journal or a checkpoint folder. A damaged pack raises `ValueError`.
        """
        finder, name = locate(self._finder, run_id)
        return finder.run(name)

    def _session(self, reference: Reference) -> tuple[RunFinder, str, Iterator[Entry]]:
        """Return the finder that has a session, the session's id, and its lines.

        A whole id is tried first, and is not mistaken for the start of a longer chosen one.
        """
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
            _, _, entries = self._session(session)
            yield from filter(query.matches, entries)

    def __repr__(self) -> str:
        return f"History({self.path!r})"
