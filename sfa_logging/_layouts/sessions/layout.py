"""Session folders: every LLM request of a session, ready to be found and sent again."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from sfa_logging._base import TRACE, settings
from sfa_logging._base.files import safe_name
from sfa_logging._base.text import format_timestamp
from sfa_logging._journal.calls import request_id, summarize_call
from sfa_logging._journal.events import Event
from sfa_logging._journal.model import LayoutNote, RecordedRun, RecordedSpan
from sfa_logging._layouts.base import Layout, LayoutDirectory, MapFunction
from sfa_logging._layouts.sessions import gateway, requests
from sfa_logging._layouts.sessions.folder import SessionFolder, SessionNames, is_session
from sfa_logging._layouts.sessions.index import JsonlIndex, errors_index, sessions_index
from sfa_logging._masking.late import LateSecrets

_KEPT_IN_AN_INDEX = ("timestamp", "sessionId", "runId", "chatId", "path", "kind")


class SessionLayout(Layout):
    """One run's part of its session's folder, and of the indexes over all sessions."""

    kind = "sessions"

    def __init__(self, note: LayoutNote, run: RecordedRun) -> None:
        super().__init__(note, run)
        folder = self._folder
        self._name = folder.name
        self._place = folder.path
        self._gateway = gateway.GatewayLogs(self._place)
        self._sessions = sessions_index(note.directory)
        self._errors = errors_index(note.directory)
        self._requests = JsonlIndex(os.path.join(self._place, "requests.jsonl"))

    @property
    def _folder(self) -> SessionFolder:
        return SessionFolder(self.note.directory, str(self.note.options.get("name")), self.run)

    @property
    def place(self) -> str:
        return self._place

    def write(self, event: Event) -> None:
        kind = event["type"]
        call = self.run.spans.get(str(event.get("span")))
        if kind == "log":
            self._write_message(event)
        elif kind == "run.start":
            self._log(gateway.run_started(self.run))
        elif kind == "run.agent" and self.note.options.get("isFirst"):
            # Most agents give their name after the handlers are set up.
            self._describe_session()
        elif kind == "run.end":
            for unfinished in self.run.calls:
                if unfinished.output_position is None:
                    self._end_call(unfinished, {})
            self._end_run()
        elif kind == "span.start" and call and call.kind == "llm":
            self._start_call(call, event)
        elif kind == "span.end" and call and call.kind == "llm" and not call.inner_usage.calls:
            self._end_call(call, event)

    def render(self) -> None:
        """Add what a kill or a full disk left out. A living run has written it all as it went."""
        if self.output:  # Only a run of this process has one.
            return
        run = self.run
        with self._sessions.file.lock:
            is_listed = any(self._sessions.having("path", self._name))
            self._folder.enter(self._sessions, is_listed=is_listed)
        indexed = {entry.get("chatId") for entry in self._requests.having("runId", run.run_id)}
        for call in run.calls:
            if self._keeps_bodies:
                requests.write_request(self._folder_of(call), call.input)
            if request_id(call) in indexed:
                self._write_answer(call, call.end_event)
            else:
                self._end_call(call, call.end_event)
        errors = self._errors.having("runId", run.run_id)
        if run.problem and not any(error.get("kind") == "run" for error in errors):
            self._end_run()

    def mask_again(self, late: LateSecrets, *, journal_has_changed: bool) -> None:
        if not journal_has_changed:
            return
        for call in self.run.calls:
            folder = self._folder_of(call)
            if os.path.exists(os.path.join(folder, requests.REQUEST)):
                requests.write_request(folder, call.input)
            if os.path.exists(os.path.join(folder, requests.RESPONSE)):
                summary = summarize_call(call, self.run)
                requests.write_response(folder, call, call.end_event, summary)
            if os.path.exists(os.path.join(folder, requests.EVENTS)):
                requests.write_events(folder, call.end_event)
        mask_entry = functools.partial(late.mask_json_line, kept=_KEPT_IN_AN_INDEX)
        self._requests.edit("runId", [self.run.run_id], mask_entry)
        self._errors.edit("runId", [self.run.run_id], mask_entry)
        self._gateway.mask_again(late)
        if self.note.options.get("isFirst") and is_session(self._place):
            self._describe_session()

    def _describe_session(self) -> None:
        with self._sessions.file.lock:
            self._sessions.replace("path", self._name, self._folder.describe())

    def _write_message(self, event: Event) -> None:
        record = gateway.message(event, self.run)
        self._log(record)
        if record.levelno >= logging.ERROR:
            self._add_error("message", event["time"], event["message"], self._name)

    def _start_call(self, call: RecordedSpan, start: Event) -> None:
        if self._keeps_bodies:
            requests.write_request(self._folder_of(call), start.get("input"))
        wrapper = call.enclosing("llm")
        if wrapper:  # The program's own span around this call is no request of its own.
            requests.remove_request(self._folder_of(wrapper))
        self._log(gateway.request_started(call, self.run))

    def _end_call(self, call: RecordedSpan, end: Event) -> None:
        """Write a call's answer, and add the call to the indexes and the session's logs."""
        summary = self._write_answer(call, end)
        path = None
        if self._keeps_bodies:
            path = self._path_of(call)
        self._requests.add({**summary, "path": path})
        if call.status not in ("ok", "cancelled"):
            self._add_error(
                "request",
                call.end_time or 0,
                summary["error"],
                path or self._name,
                chatId=summary["chatId"],
            )
        self._log(gateway.request_ended(call, self.run))

    def _write_answer(self, call: RecordedSpan, end: Event) -> dict[str, Any]:
        """Write the files of a call's answer, and return its entry for `requests.jsonl`."""
        summary = summarize_call(call, self.run)
        if self._keeps_bodies:
            requests.write_response(self._folder_of(call), call, end, summary)
            if self._options.get("captureEvents") and self._level <= TRACE:
                requests.write_events(self._folder_of(call), end)
        return summary

    def _end_run(self) -> None:
        if self.run.problem:
            self._add_error("run", self.run.end_time or 0, self.run.problem, self._name)
        self._log(gateway.run_ended(self.run))

    def _add_error(self, kind: str, time: float, error: str, path: str, **more: str) -> None:
        ids = {"sessionId": self.run.session_id, "runId": self.run.run_id, **more}
        when = format_timestamp(time)
        self._errors.add({"timestamp": when, **ids, "kind": kind, "error": error, "path": path})

    def _log(self, record: logging.LogRecord) -> None:
        """Write a record to the session's logs, if the level lets it through."""
        if record.levelno < self._level:
            return
        if self.output and self.output.formatter:
            formatter = self.output.formatter
        else:
            formatter = _default_formatter(self._options.get("format") == "json")
        self._gateway.write(record, formatter)

    @property
    def _options(self) -> dict[str, Any]:
        """Those that are set up now or, for a stored run, those that its journal notes."""
        if isinstance(self.output, SessionOutput):
            return self.output.options
        return self.note.options

    @property
    def _level(self) -> int:
        level = self._options.get("level")
        if not isinstance(level, int):
            return logging.INFO
        return level

    @property
    def _keeps_bodies(self) -> bool:
        return bool(self._options.get("captureRequests"))

    def _path_of(self, call: RecordedSpan) -> str:
        """Return a call's folder as the indexes name it."""
        return f"{self._name}/requests/{safe_name(request_id(call))}"

    def _folder_of(self, call: RecordedSpan) -> str:
        return os.path.join(self.note.directory, os.path.normpath(self._path_of(call)))

    def own_files(self) -> Iterator[tuple[str, str]]:
        """Yield the files of the run's requests, each as a root and a path below it.

        The files that runs share count as this run's once it is the only one left.
        """
        root = self.note.directory
        folder = self._folder
        for call in self.run.walk("llm"):
            if os.path.isdir(self._folder_of(call)):
                relative = os.path.normpath(self._path_of(call))
                yield from self.drafts(relative)
                for name in requests.FILES:
                    yield root, os.path.join(relative, name)
        if folder.has_no_other_run():
            yield from self.drafts(self._name)
            for name in folder.shared_files():
                yield root, os.path.join(self._name, name)
        yield root, os.path.join(self._name, folder.marker)

    def remove(self) -> None:
        self.remove_together([self])

    @classmethod
    def remove_together(cls, layouts: Sequence[Layout], map_function: MapFunction = map) -> None:
        """Take the runs' requests and lines out, and with a session's last run its whole folder.

        Each shared file is rewritten once, however many runs leave it.

        Lines that the user's own formatter wrote stay, since they may not name their run.
        """
        by_directory: dict[str, list[SessionLayout]] = {}
        for layout in layouts:
            assert isinstance(layout, SessionLayout)
            if os.path.isdir(layout.note.directory) and not os.path.islink(layout.place):
                by_directory.setdefault(layout.note.directory, []).append(layout)
        for directory, leaving in by_directory.items():
            list(map_function(cls._remove_requests, leaving))
            errors_index(directory).remove("runId", [layout.run.run_id for layout in leaving])
            cls._leave_sessions(directory, leaving)

    @classmethod
    def _leave_sessions(cls, directory: str, leaving: list[SessionLayout]) -> None:
        """Take runs out of their sessions, and each session that this ends out of the index."""
        by_session: dict[str, list[SessionLayout]] = {}
        for layout in leaving:
            by_session.setdefault(layout._name, []).append(layout)
        ended = []
        for name, members in by_session.items():
            has_ended = cls._leave_one_session(members)
            if has_ended:
                ended.append(name)
        index = sessions_index(directory)
        with index.file.lock:  # A session that began again meanwhile has its folder back.
            gone = [name for name in ended if not is_session(os.path.join(directory, name))]
            index.remove("path", gone)

    def _remove_requests(self) -> None:
        for call in self.run.walk("llm"):
            folder = self._folder_of(call)
            if not os.path.islink(folder) and not os.path.islink(os.path.dirname(folder)):
                requests.remove_request(folder)

    @staticmethod
    def _leave_one_session(members: list[SessionLayout]) -> bool:
        """Take some runs out of their session's folder. Tell whether no run is left in it."""
        *others, last = members
        for member in others:
            with last._sessions.file.lock:
                Layout.remove(member)  # the base class's method, which only deletes `own_files`
        with last._sessions.file.lock:
            has_ended = last._folder.has_no_other_run()
            if has_ended:
                with suppress(OSError):
                    os.rmdir(os.path.join(last.place, "requests"))
            Layout.remove(last)
        if not has_ended:
            run_ids = [member.run.run_id for member in members]
            last._requests.remove("runId", run_ids)
            last._gateway.forget(run_ids)
        return has_ended


class SessionOutput(LayoutDirectory):
    """Gives each run a place in its session's folder."""

    layout_class = SessionLayout
    setting = "sessionDir"

    def __init__(
        self,
        directory: str,
        capture_requests: bool | None = None,
        capture_events: bool | None = None,
        format: str | None = None,
    ) -> None:
        super().__init__(directory)
        self._names = SessionNames(directory)
        self.options = {
            "captureRequests": settings.get("captureRequests", capture_requests),
            "captureEvents": settings.get("captureEvents", capture_events),
            "format": settings.get("format", format),
            "level": settings.get("level"),
        }

    def claim(self, run: RecordedRun) -> dict[str, Any]:
        name, is_first = self._names.join(run)
        return {"name": name, "isFirst": is_first, **self.options}


@functools.cache
def _default_formatter(is_json: bool) -> logging.Formatter:
    if not is_json:
        return gateway.TextFormatter()
    from sfa_logging._json_format import MaskingJsonFormatter  # a slow third-party import

    return MaskingJsonFormatter()
