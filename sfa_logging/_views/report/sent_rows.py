"""Sending a live page only the rows that it does not have yet."""

from __future__ import annotations

from typing import Any

_VERSIONS_KEPT = 8  # Each open tab holds on to one.

_Row = dict[str, Any]


class SentRows:
    """Remembers the rows of the versions that tabs have. Each row has its id under `id_name`."""

    def __init__(self, *, id_name: str) -> None:
        self._id_name = id_name
        self._rows_by_version: dict[str, list[_Row]] = {}

    def without_known_rows(
        self, page: dict[str, Any], version: int, known_version: str | None
    ) -> dict[str, Any]:
        """Return a page in which ``[start, end]`` stands for that slice of the known rows.

        `base.js` puts those rows back. The known version is then forgotten, since its tab has
        gone on. For a version that is not remembered, all rows are sent.
        """
        known_rows = self._rows_by_version.pop(known_version or "", [])
        known_indexes = {row[self._id_name]: index for index, row in enumerate(known_rows)}
        rows = []
        pieces: list[_Row | list[int]] = []
        for row in page["rows"]:
            index = known_indexes.get(row[self._id_name])
            if index is not None and known_rows[index] == row:
                rows.append(known_rows[index])  # The versions share it, which saves memory.
                _add_known_row(pieces, index)
            else:
                rows.append(row)
                pieces.append(row)
        self._rows_by_version[str(version)] = rows
        for old_version in list(self._rows_by_version)[:-_VERSIONS_KEPT]:
            del self._rows_by_version[old_version]
        return page | {"rows": pieces}


def _add_known_row(pieces: list[_Row | list[int]], index: int) -> None:
    """Extend the last slice if it ends at this index, and otherwise begin a new one."""
    last = pieces[-1] if pieces else None
    if isinstance(last, list) and last[1] == index:
        last[1] += 1
    else:
        pieces.append([index, index + 1])
