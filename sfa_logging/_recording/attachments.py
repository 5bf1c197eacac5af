"""The layouts that one recorded run has. One that fails gives one warning and costs no other.

A layout is a set of files that presents the run, such as a checkpoint. An output stands for a
directory that gives each run such a layout. A pinned layout was asked for by this run alone.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

from sfa_logging._base.runtime import ErrorBoundary
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import LayoutNote, RecordedRun
from sfa_logging._recording.events import new_event
from sfa_logging._recording.recorder import Recorder

_Key = tuple[str, str]  # the kind of layout, and its directory


class AttachedLayout(Protocol):
    """One run's files in one layout."""

    note: LayoutNote
    run: RecordedRun

    @property
    def place(self) -> str: ...
    def own_files(self) -> Iterable[tuple[str, str]]: ...
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def render(self) -> None: ...
    def remove(self) -> None: ...


class LayoutOutput(Protocol):
    """What gives runs a layout in some directory, and brings it their events."""

    kind: str
    real_path: str
    is_replaceable: bool

    def open_layout(self, run: RecordedRun) -> AttachedLayout: ...
    def deliver(self, layout: Any, event: Event) -> None: ...


class _Attachment(NamedTuple):
    """A layout of the run, and the output that it belongs to."""

    output: LayoutOutput
    layout: AttachedLayout
    is_pinned: bool

    def attempt(self, action: Callable[..., object], *arguments: object) -> None:
        """Call `action`, and turn its failure into a warning that names the directory."""
        with ErrorBoundary(f"write to {self.output.real_path}"):
            action(*arguments)


class LayoutAttachments:
    """Brings each of a run's events to each of its layouts.

    `follow`, `pin` and `detach_all` must be called inside the recorder's `exclusively`.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._attached: dict[_Key, _Attachment] = {}
        recorder.listeners.append(self._tell_all)

    def follow(self, outputs: Iterable[LayoutOutput]) -> None:
        """Bring the layouts in line with the outputs that are set up now."""
        wanted = {(output.kind, output.real_path): output for output in outputs}
        self._detach(self._attached.keys() - wanted.keys())
        for key, output in wanted.items():
            if key in self._attached:
                self._attached[key] = self._attached[key]._replace(output=output)
            else:
                self._attach(key, output, is_pinned=False)

    def pin(self, output: LayoutOutput) -> None:
        """Give this run alone a layout, which stays whatever is set up later."""
        self._attach((output.kind, str(id(output))), output, is_pinned=True)

    def detach_all(self) -> None:
        """Stop and delete every layout that is not pinned."""
        self._detach(list(self._attached))

    def paths_within(self, folder: str) -> list[str]:
        """Return the layouts' paths, which a record of the files in `folder` must leave out.

        These are their directories and, where one of those is `folder` itself, the run's own files
        in it.
        """
        paths = []
        for attachment in list(self._attached.values()):
            layout = attachment.layout
            paths.append(attachment.output.real_path)
            if layout.note.options.get("logDirectory"):
                paths.append(layout.note.options["logDirectory"])
            if attachment.output.real_path == folder:
                paths.append(layout.place)
                paths += [os.path.join(root, path) for root, path in layout.own_files()]
        return paths

    def stop(self) -> None:
        """Stop what the layouts have started, such as copying printed output."""
        # Two that redirect the same stream must be undone in reverse order.
        for attachment in reversed(list(self._attached.values())):
            attachment.attempt(self._layout_of(attachment).stop)

    def render(self) -> None:
        """Write the documents of every layout."""
        for attachment in self._attached.values():
            attachment.attempt(self._layout_of(attachment).render)

    def remove(self) -> None:
        """Delete the files of every layout."""
        for attachment in self._attached.values():
            attachment.attempt(self._layout_of(attachment).remove)

    def _layout_of(self, attachment: _Attachment) -> AttachedLayout:
        """Return the layout with the current model, which `Recorder.retell` may have replaced."""
        attachment.layout.run = self._recorder.run
        return attachment.layout

    def _tell(self, attachment: _Attachment, event: Event) -> None:
        attachment.attempt(attachment.output.deliver, self._layout_of(attachment), event)

    def _tell_all(self, event: Event) -> None:
        for attachment in self._attached.values():
            self._tell(attachment, event)

    def _attach(self, key: _Key, output: LayoutOutput, *, is_pinned: bool) -> None:
        """Open a layout, and give it the events that it has missed."""
        with ErrorBoundary(f"write to {output.real_path}"):
            layout = output.open_layout(self._recorder.run)
            # Noted before its files exist, so that `render` and `prune` find them after a kill.
            self._note("layout.add", layout.note, options=layout.note.options)
            attachment = _Attachment(output, layout, is_pinned)
            self._attached[key] = attachment
            attachment.attempt(layout.start)
            self._recorder.retell(lambda event: self._tell(attachment, event))

    def _detach(self, keys: Iterable[_Key]) -> None:
        """Stop and delete these layouts, except pinned ones, and note that in the journal."""
        for key in keys:
            if self._attached[key].is_pinned:
                continue
            attachment = self._attached.pop(key)
            layout = self._layout_of(attachment)
            attachment.attempt(layout.stop)
            attachment.attempt(layout.remove)
            self._note("layout.drop", layout.note)

    def _note(self, kind: str, note: LayoutNote, **more: object) -> None:
        """Record in the journal that a layout was added or dropped."""
        place = {"layout": note.kind, "directory": note.directory}
        self._recorder.deliver({**new_event(kind), **place, **more})
