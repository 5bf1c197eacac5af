"""Keeping a fixture that several tests share from calling a model while a test is replayed.

Such a fixture belongs to no test's run, so no pack has its answers. It is not given a run of its
own either, since what it sets up in the process must last.
"""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sfa_logging._base.runtime import Patches
from sfa_logging._base.settings import REPLAY_VARIABLE
from sfa_logging._capture import sockets
from sfa_logging._capture.children.passing import (
    ENV_POSITION,
    environment_as_text,
    startup_variables,
)
from sfa_logging._llm.formats import wire_at
from sfa_logging._llm.hosts import is_sent_by_an_sdk
from sfa_logging._llm.request import HttpRequest
from sfa_logging._replay.hosts import uses_a_model_api


@contextmanager
def refusing_calls(fixture_name: str, pack: str) -> Iterator[list[str]]:
    """Refuse the block's requests to a model, and yield the list of their refusals.

    A Python program that the block starts becomes a replay of `pack`, and so sends nothing either.
    """
    refusals: list[str] = []

    def refusal_for(request: HttpRequest) -> str | None:
        is_call = request.method == "POST" and wire_at(request.path) is not None
        if not (is_call or is_sent_by_an_sdk(request) or uses_a_model_api(request, ())):
            return None
        refusals.append(
            f"sfa_replay: not sent, because tests share the fixture {fixture_name}, so no pack"
            " has its answers. Give it the scope of a function, and record the tests again"
        )
        return refusals[-1]

    def start_as_replay(
        original: Callable[..., None], process: Any, /, *args: Any, **options: Any
    ) -> None:
        if len(args) <= ENV_POSITION:
            env = environment_as_text(options.get("env"))
            options["env"] = {REPLAY_VARIABLE: pack, **env, **startup_variables(env)}
        original(process, *args, **options)

    patches = Patches()
    try:
        sockets.check_requests(patches, refusal_for)
        patches.wrap(subprocess.Popen, "__init__", start_as_replay)
        yield refusals
    finally:
        patches.undo()
