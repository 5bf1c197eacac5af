"""Finding the recorded call that answers a request."""

from __future__ import annotations

import atexit
import hashlib
import json
import os
import shutil
import sys
import tempfile
import threading
from dataclasses import dataclass
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.files import open_private
from sfa_logging._journal.finder import RunFinder
from sfa_logging._journal.model import RecordedRun, Span
from sfa_logging._journal.naming import find_runs, lasting_name
from sfa_logging._llm.differences import describe, differences, distance
from sfa_logging._llm.request import LlmRequest
from sfa_logging._masking.values import clean
from sfa_logging._process import Patches
from sfa_logging._run.program import current_state, main_state

_CLAIMS_VARIABLE = "SFA_REPLAY_CLAIMS"


class NotRecordedError(LookupError):
    """The replayed run has no answer. The message tells the agent's author why."""


@dataclass(frozen=True, slots=True, eq=False)
class _Recorded:
    call: Span
    run: RecordedRun


class Replay:
    """The captured calls of a run, its subagents and its invocations, read at the first request."""

    def __init__(self, reference: str) -> None:
        self.run_id = self._reference = reference
        self._unknown = ""  # why the reference names no run
        self._patches = Patches()
        self._claims = _Claims()
        self._loading = threading.Lock()
        self._by_request: dict[bytes, list[_Recorded]] | None = None
        self._taken: set[_Recorded] = set()

    def begin(self) -> None:
        finder = RunFinder(settings.own_log(), except_run=main_state().run_id)
        try:
            self.run_id, self._reference = lasting_name(finder, self._reference)
        except (LookupError, ValueError, OSError) as error:
            self._unknown = str(error)
        else:  # For a subagent, `last` or a relative path would mean something else.
            self._patches.set_item(os.environ, "SFA_REPLAY", self._reference)
        main_state().meta["replayOf"] = self.run_id
        self._claims.open()

    def end(self) -> None:
        self._claims.close()
        self._patches.undo()

    def take(self, request: LlmRequest) -> Span:
        """Return the next call that had this request, or raise `NotRecordedError`."""
        state, api, body = current_state(), request.wire.api, clean(request.body)
        state.meta["replayOf"] = self.run_id
        same = self._load().get(_fingerprint(api, body))
        if not same:
            raise NotRecordedError(self._how_it_differs(api, body))
        arguments = clean(sys.argv[1:])

        def precedence(recorded: _Recorded) -> tuple[bool, bool, float]:
            """Of several agents that asked the same, each gets the answers that were its own."""
            run = recorded.run
            is_other_agent = run.call_chain != state.call_chain
            return is_other_agent, run.process["argv"][1:] != arguments, recorded.call.start_time

        answered = [recorded for recorded in same if _has_answer(recorded.call)]
        for recorded in sorted((one for one in answered if one not in self._taken), key=precedence):
            self._taken.add(recorded)
            if self._claims.take(f"{recorded.run.run_id}/{recorded.call.id}"):
                return recorded.call
        if not answered:
            raise NotRecordedError(f"this request got no answer in {self.run_id} either")
        times = "once" if len(answered) == 1 else f"{len(answered)} times"
        raise NotRecordedError(f"this request was answered {times} in {self.run_id}, and no more")

    def _load(self) -> dict[bytes, list[_Recorded]]:
        with self._loading:
            if self._by_request is None:
                found: dict[bytes, list[_Recorded]] = {}
                for run in self._runs():
                    for call in run.calls:
                        if "api" in call.attributes and isinstance(body := call.input, dict):
                            # Masked again, since this run may know of more secrets than that one.
                            key = _fingerprint(call.attributes["api"], clean(body))
                            found.setdefault(key, []).append(_Recorded(call, run))
                self._by_request = found
            return self._by_request

    def _runs(self) -> list[RecordedRun]:
        if self._unknown:
            raise NotRecordedError(f"there is no run {self.run_id!r} to replay: {self._unknown}")
        return find_runs(settings.own_log(), self._reference)

    def _how_it_differs(self, api: str, body: Any) -> str:
        compared = (
            (list(differences(clean(recorded.call.input), body)), recorded)
            for recorded, *_ in self._load().values()
            if recorded.call.attributes["api"] == api
        )
        nearest = min(compared, key=lambda pair: distance(pair[0]), default=None)
        if nearest is None:
            return f"{self.run_id} has no captured call to the {api} API"
        found, recorded = nearest
        return (
            f"this request is not in {self.run_id}. The nearest,"
            f" {recorded.call.attributes['requestId']}, differs in:\n{describe(found)}"
        )


class _Claims:
    """A temporary folder with an empty file for each answer that has been given.

    The first process names the folder, passes it on to its subagents, and removes it at its end.
    """

    def __init__(self) -> None:
        self._folder = os.environ.get(_CLAIMS_VARIABLE, "")
        self._owner: int | None = None

    def open(self) -> None:
        if not self._folder:
            self._folder = os.environ[_CLAIMS_VARIABLE] = tempfile.mkdtemp(prefix="sfa-replay-")
            self._owner = os.getpid()
            atexit.register(self.close)

    def take(self, name: str) -> bool:
        """Return whether the caller is the first to ask for this name."""
        self.open()
        path = os.path.join(self._folder, hashlib.sha256(name.encode()).hexdigest())
        try:
            os.close(open_private(path, os.O_WRONLY | os.O_EXCL))
        except FileExistsError:
            return False
        return True

    def close(self) -> None:
        if self._owner == os.getpid():
            self._owner = None
            os.environ.pop(_CLAIMS_VARIABLE, None)
            shutil.rmtree(self._folder, ignore_errors=True)


def _has_answer(call: Span) -> bool:
    """A redirect is passed over, since the answer that it led to has the same request."""
    status = call.attributes.get("statusCode")
    return call.status == "error" if status is None else not 300 <= status < 400


def _fingerprint(api: str, body: Any) -> bytes:
    text = json.dumps([api, body], sort_keys=True, ensure_ascii=False)
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).digest()
