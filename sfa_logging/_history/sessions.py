"""Finding the session that a person names, and its runs."""

from __future__ import annotations

from itertools import islice

from sfa_logging._base.errors import NotFoundError, only_match
from sfa_logging._history.unended import unended_runs
from sfa_logging._log.query import Query

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from sfa_logging._log.entry import Entry

    Search = Callable[[Query], Iterator[Entry]]

# A session of up to this many lines is found and read in one pass over the log.
_MOST_KEPT = 2000


def find_session(search: Search, log_path: str, reference: str) -> tuple[str, Iterable[Entry]]:
    """Return the id for a whole id, a unique prefix or `last`, and its entries, newest first."""
    if reference == "last":
        session = _last_session(search, log_path)
        return session, search(Query(session=session))
    if not reference:
        raise NotFoundError("the session id is empty")
    found = search(Query(session_prefix=reference))
    kept = list(islice(found, _MOST_KEPT))
    ids = {entry.session_id for entry in kept}
    for entry in () if reference in ids else found:
        if entry.session_id == reference or len(ids) < _MOST_KEPT:
            ids.add(entry.session_id)
    if not ids:
        unended = (run.session_id for run in unended_runs(log_path))
        ids = {session for session in unended if session.startswith(reference)}
    session = reference if reference in ids else only_match("session", reference, ids)
    if len(kept) == _MOST_KEPT:
        return session, search(Query(session=session))
    return session, [entry for entry in kept if entry.session_id == session]


def _last_session(search: Search, log_path: str) -> str:
    entry = next((entry for entry in search(Query()) if entry.session_id), None)
    ended = entry.end_time if entry else 0
    later = (run for run in unended_runs(log_path, ended) if run.start_time > ended)
    last = max(later, key=lambda run: run.start_time, default=entry)
    if last is None:
        raise NotFoundError(f"there is no run in {log_path} yet; `sfa-log` alone says how to start")
    return last.session_id
