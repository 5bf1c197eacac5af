"""The layouts that one recorded run has. One that fails gives one warning and costs no other."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from sfa_logging._base.diagnostics import ErrorBoundary
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import LayoutNote, RecordedRun
from sfa_logging._run.events import new_event
from sfa_logging._run.recorder import Recorder

_Key = tuple[str, str]


class AttachedLayout(Protocol):
    """One run's files in one layout."""

    note: LayoutNote
    run: RecordedRun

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


@dataclass
class _Attachment:
    output: LayoutOutput
    layout: AttachedLayout
    is_pinned: bool

    def attempt(self, action: Callable[..., object], *arguments: object) -> None:
        with ErrorBoundary(f"write to {self.output.real_path}"):
            action(*arguments)


class LayoutAttachments:
    """`follow`, `pin` and `detach_all` must be called inside the recorder's `exclusively`."""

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
                self._attached[key].output = output
            else:
                self._attach(key, output, is_pinned=False)

    def pin(self, output: LayoutOutput) -> None:
        """Give this run alone a layout, which stays whatever is set up later."""
        self._attach((output.kind, str(id(output))), output, is_pinned=True)

    def detach_all(self) -> None:
        self._detach(list(self._attached))

    def stop(self) -> None:
        # Last in, first out, as two that redirect the same stream must unwind.
        for each in reversed(list(self._attached.values())):
            each.attempt(self._layout_of(each).stop)

    def render(self) -> None:
        for each in self._attached.values():
            each.attempt(self._layout_of(each).render)

    def remove(self) -> None:
        for each in self._attached.values():
            each.attempt(self._layout_of(each).remove)

    def _layout_of(self, attachment: _Attachment) -> AttachedLayout:
        attachment.layout.run = self._recorder.run  # which is built anew for each latecomer
        return attachment.layout

    def _tell(self, attachment: _Attachment, event: Event) -> None:
        attachment.attempt(attachment.output.deliver, self._layout_of(attachment), event)

    def _tell_all(self, event: Event) -> None:
        for each in self._attached.values():
            self._tell(each, event)

    def _attach(self, key: _Key, output: LayoutOutput, *, is_pinned: bool) -> None:
        with ErrorBoundary(f"write to {output.real_path}"):
            layout = output.open_layout(self._recorder.run)
            # Noted before its files exist, so that `render` and `prune` find them after a kill.
            self._note("layout.add", layout.note, options=layout.note.options)
            attachment = self._attached[key] = _Attachment(output, layout, is_pinned)
            attachment.attempt(layout.start)
            self._recorder.retell(lambda event: self._tell(attachment, event))

    def _detach(self, keys: Iterable[_Key]) -> None:
        for key in keys:
            if not self._attached[key].is_pinned:
                attachment = self._attached.pop(key)
                layout = self._layout_of(attachment)
                attachment.attempt(layout.stop)
                attachment.attempt(layout.remove)
                self._note("layout.drop", layout.note)

    def _note(self, kind: str, note: LayoutNote, **more: object) -> None:
        place = {"layout": note.kind, "directory": note.directory}
        self._recorder.deliver({**new_event(kind), **place, **more})
