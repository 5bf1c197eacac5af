"""The labels that users give to recorded runs.

They are in one file beside the journals, since a journal has one writer and is never added to
after its end. A pack has the same document, for its own runs, as one of its parts.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from sfa_logging._base import locks
from sfa_logging._base.documents import write_json
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._journal.file import journal_folder
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.naming import FileFinder
from sfa_logging._journal.pack import PackedJournal
from sfa_logging._masking.text import mask_certain

VERSION = 1
LONGEST_LABEL = 100
_LARGEST_DOCUMENT = 64 * MEGABYTE
_LOCK_TIMEOUT_SECONDS = 60


class LabelsError(ValueError):
    """The stored labels cannot be read."""


class RunLabels:
    """The labels of some runs, by run id."""

    def __init__(self, by_run: dict[str, list[str]] | None = None) -> None:
        self._by_run = by_run or {}

    def __bool__(self) -> bool:
        return bool(self._by_run)

    def of(self, run_id: str | None) -> list[str]:
        """Return a run's labels in alphabetical order."""
        return sorted(self._by_run.get(run_id or "", ()))

    def runs_with(self, label: str) -> frozenset[str]:
        return frozenset(run_id for run_id, labels in self._by_run.items() if label in labels)

    def labelled_runs(self) -> frozenset[str]:
        return frozenset(self._by_run)

    def only_of(self, run_ids: Iterable[str]) -> RunLabels:
        return RunLabels({run_id: self.of(run_id) for run_id in run_ids if self.of(run_id)})

    def add(self, run_id: str, label: str) -> None:
        self._by_run[run_id] = sorted({*self.of(run_id), label})

    def remove(self, run_id: str, label: str) -> None:
        self._by_run[run_id] = [other for other in self.of(run_id) if other != label]
        if not self._by_run[run_id]:
            self.forget(run_id)

    def forget(self, run_id: str) -> None:
        self._by_run.pop(run_id, None)

    def as_document(self) -> dict[str, Any]:
        return {"sfaLabels": VERSION, "runs": self._by_run}


def check_label(label: str) -> str:
    """Return a new label as it is. Raises `ValueError` if it cannot be one."""
    if not label.strip():
        raise ValueError("a label cannot be empty")
    if len(label) > LONGEST_LABEL:
        raise ValueError(f"a label has at most {LONGEST_LABEL} characters")
    if mask_certain(label) != label:
        raise ValueError("this label holds a secret, and labels are stored as they are")
    return label


def labels_path(log_path: str) -> str:
    return os.path.join(journal_folder(log_path), "labels.json")


def read_labels(finder: RunFinder) -> RunLabels:
    """Return the labels of a finder's runs. Raises `LabelsError`."""
    if isinstance(finder, FileFinder):
        return _labels_in_pack(finder)
    return _labels_in_file(labels_path(finder.log_path))


def labels_to_show(finder: RunFinder) -> RunLabels:
    """Like `read_labels`, but if they are damaged, return none and note it in `finder.damage`."""
    try:
        return read_labels(finder)
    except LabelsError as error:
        finder.damage["labels"] = str(error)
        return RunLabels()


@contextmanager
def editing_labels(log_path: str) -> Iterator[RunLabels]:
    """Give a block the stored labels, and store them after it. Other processes wait meanwhile."""
    path = labels_path(log_path)
    with locks.holding(path + ".lock", _LOCK_TIMEOUT_SECONDS):
        labels = _labels_in_file(path)
        yield labels
        write_json(path, labels.as_document())


def _labels_in_file(path: str) -> RunLabels:
    try:
        with open(path, "rb") as file:
            return _parse(file.read(_LARGEST_DOCUMENT), path)
    except (FileNotFoundError, NotADirectoryError):
        return RunLabels()
    except OSError as error:
        raise LabelsError(f"the labels in {path} cannot be read: {error.strerror}") from None


def _labels_in_pack(finder: FileFinder) -> RunLabels:
    journal = finder.journal(finder.top)
    if not isinstance(journal, PackedJournal) or ("labels", "") not in journal.pack.parts:
        return RunLabels()
    with journal.pack.parts["labels", ""].open() as file:
        return _parse(file.read(_LARGEST_DOCUMENT), journal.path)


def _parse(content: bytes, path: str) -> RunLabels:
    if not content.strip():
        return RunLabels()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise LabelsError(f"the labels in {path} are damaged: {error}") from None
    if not isinstance(document, dict) or "sfaLabels" not in document:
        raise LabelsError(f'the labels in {path} are damaged: "sfaLabels" is missing')
    if document["sfaLabels"] != VERSION:
        raise LabelsError(f"the labels in {path} are from a newer sfa-logging")
    by_run = document.get("runs")
    if not isinstance(by_run, dict) or not all(map(_is_list_of_texts, by_run.values())):
        raise LabelsError(f'the labels in {path} are damaged: "runs" must hold lists of texts')
    return RunLabels({run_id: labels for run_id, labels in by_run.items() if labels})


def _is_list_of_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
