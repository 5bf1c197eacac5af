"""What a recorded process passes on to those that it starts, and how they take it over.

`SFA_RECORDING` is a JSON object with settings under their keys, and these:

- `log` and `pid`: where the process records, and which it is.
- `sealed`: its secrets and patterns, as `sealing` has encrypted them; false if they are withheld.

PYTHONPATH leads each Python child to our `sitecustomize`. For a child that has lost or ignores that
variable, `SFA_WATCH` has the package's `.pth` file do so.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from sfa_logging._base import settings
from sfa_logging._base.on_import import when_imported
from sfa_logging._base.runtime import Patches, ProcessWide
from sfa_logging._base.settings import RECORDING_VARIABLE, REPLAY_VARIABLE
from sfa_logging._masking.text import add_patterns, add_secret, known_patterns, known_secrets
from sfa_logging._process import SESSION
from sfa_logging._program import Program
from sfa_logging._run.recording_start import LACKS_SECRETS

ENV_POSITION = 10  # among the arguments of `Popen`
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_WATCH_FILE = os.path.join(_STARTUP, "_sfa_child_watch.py")
_SHARED_SETTINGS = (
    "recordContent",
    "recordFiles",
    "workFolder",
    "level",
    "capture",
    "captureHosts",
    "prices",
)
_LONGEST_VALUE = 12_000  # characters; Windows allows a variable 32,767
# A child finds the secrets of every other source by itself.
_SOURCES_OF_OWN_SECRETS = ("given", "argument")


class PassingOn(ProcessWide):
    """Keeps the environment of this process's children up to date with its settings."""

    def __init__(self) -> None:
        self._patches = Patches()
        self._passed: dict[str, Any] = {}
        self._is_watching = False

    def update(self) -> None:
        """Export the current settings and secrets to children. Call it after each set-up."""
        program = Program.get()
        self._passed = _settings_to_pass()
        program.recording_variables = {RECORDING_VARIABLE: json.dumps(self._passed, default=str)}
        program.main.export_environment(program.hooks["export_env"])
        if _must_reach_children():
            export_startup_variables(self._patches)
        if not self._is_watching:
            self._is_watching = True
            when_imported("subprocess", self._patch_subprocess, self._patches)
            when_imported("multiprocessing.spawn", self._patch_multiprocessing, self._patches)

    def _patch_subprocess(self, subprocess: Any, patches: Patches) -> None:
        patches.wrap(subprocess.Popen, "__init__", self._start_process)

    def _patch_multiprocessing(self, spawn: Any, patches: Patches) -> None:
        patches.wrap(spawn, "get_preparation_data", _prepare_worker)

    def _start_process(self, original: Callable[..., None], /, *args: Any, **options: Any) -> None:
        """Run `Popen.__init__` with our variables added, unless `env` is given by position."""
        if len(args) <= ENV_POSITION + 1:
            # `Popen` itself will say what is wrong with an odd environment.
            with suppress(TypeError, AttributeError):
                options["env"] = self._completed(options.get("env"))
        original(*args, **options)

    def _completed(self, given: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
        """Return an environment that the program has chosen, with what a child of ours needs."""
        if given is None:
            is_exported = startup_variables(os.environ).items() <= os.environ.items()
            if is_exported or not _must_reach_children():
                return None
        env = environment_as_text(given)
        if RECORDING_VARIABLE not in env:
            if not _must_reach_children() or _begins_another_tree(env):
                return given
            env = {**self._variables_without_secrets(), **env}
        env.update(startup_variables(env))
        return env

    def _variables_without_secrets(self) -> dict[str, str]:
        """Return our variables for a child whose chosen environment lacks them.

        A program that is given few variables is not trusted with the key to our secrets.
        """
        variables = {}
        for name, value in os.environ.items():
            if name.startswith("SFA_") and not name.startswith(REPLAY_VARIABLE):
                variables[name] = value
        passed = {**self._passed, "file": self._passed["log"]}
        if "sealed" in passed:
            passed["sealed"] = False
        variables[RECORDING_VARIABLE] = json.dumps(passed, default=str)
        return variables


def _prepare_worker(original: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    """Add to what `multiprocessing` sends a new worker before anything else."""
    preparation = original(*args)
    if _must_reach_children() and os.path.isfile(_WATCH_FILE):  # A frozen program has none.
        preparation["sfa_logging"] = _WorkerStart()
    return preparation


class _WorkerStart:
    """Starts the watch of `startup` with our present variables, in the worker that unpickles it.

    A fork server has the variables of the time when it began, and ``-I`` ignores PYTHONPATH.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        import runpy

        variables = {name: value for name, value in os.environ.items() if name.startswith("SFA_")}
        variables.update(startup_variables(os.environ))
        return runpy.run_path, (_WATCH_FILE, {"CALLERS_VARIABLES": variables}, "sfa_worker")


def _must_reach_children() -> bool:
    """Tell whether children must get our variables: for the recording, or for a budget.

    ``export_env=False`` keeps a recording to this process, but a budget must still hold.
    """
    return Program.get().hooks["export_env"] or "SFA_BUDGET" in os.environ


def _begins_another_tree(env: Mapping[str, str]) -> bool:
    """Tell whether a child is given a log or a session of its own."""
    return any(name in env and env[name] != os.getenv(name) for name in ("SFA_LOG_FILE", SESSION))


def environment_as_text(given: Mapping[Any, Any] | None) -> dict[str, str]:
    """Return a copy of the variables that `Popen` gives a child for its argument `env`."""
    if given is None:
        given = os.environ
    return {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}


def startup_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return what to set in an environment, so that each Python in it runs our `sitecustomize`."""
    return {"PYTHONPATH": _python_path(env), "SFA_WATCH": "1"}


def export_startup_variables(patches: Patches) -> None:
    for name, value in startup_variables(os.environ).items():
        patches.set_item(os.environ, name, value)


def _python_path(env: Mapping[str, str]) -> str:
    """Return PYTHONPATH with the folder of our `sitecustomize` first."""
    others = [path for path in env.get("PYTHONPATH", "").split(os.pathsep) if path != _STARTUP]
    if not any(others):
        return _STARTUP
    return os.pathsep.join([_STARTUP, *others])


def _settings_to_pass() -> dict[str, Any]:
    """Return the value of `SFA_RECORDING` for this process's children."""
    sources = settings.SettingSources.get()
    log = settings.own_log()
    passed: dict[str, Any] = {"record": True, "log": log, "pid": os.getpid()}
    is_log_chosen = any(
        "file" in each for each in (sources.flags, sources.keywords, sources.inherited)
    )
    if is_log_chosen or log != settings.log_path():
        passed["file"] = log
    for key in _SHARED_SETTINGS:
        value = settings.get(key)
        _kind, default = settings.KEYS[key]
        if value != default and len(str(value)) < _LONGEST_VALUE:
            passed[key] = value

    # A pattern in code may spell out a secret. One in a variable or the config is no news.
    open_patterns = []
    if "secretPatterns" not in sources.keywords:
        open_patterns = list(settings.get("secretPatterns"))
    if open_patterns:
        passed["secretPatterns"] = open_patterns
    patterns = [pattern for pattern in known_patterns() if pattern not in open_patterns]
    secrets = {
        secret: source
        for secret, source in known_secrets().items()
        if source.startswith(_SOURCES_OF_OWN_SECRETS)
    }
    if secrets or patterns:
        from sfa_logging._capture.children.sealing import SealingKey

        passed["sealed"] = SealingKey.get().seal({"secrets": secrets, "patterns": patterns})
    return passed


def take_over_from_caller() -> None:
    """Adopt the caller's secrets and patterns, before anything is recorded.

    No content is recorded if the caller records none, or if its secrets cannot be decrypted.
    """
    sources = settings.SettingSources.get()
    inherited = sources.inherited
    add_patterns(inherited.get("secretPatterns", ()))
    if inherited.get("recordContent") is False:
        sources.flags["recordContent"] = False  # No setting of ours may undo that.
    elif "sealed" in inherited and not _learn_sealed(inherited["sealed"]):
        sources.flags["recordContent"] = False
        sources.inherited[LACKS_SECRETS] = True


def _learn_sealed(sealed: object) -> bool:
    """Decrypt the caller's secrets and patterns, and mask them from now on. False on failure."""
    from sfa_logging._capture.children.sealing import unseal

    content = unseal(sealed)
    if content is None:
        return False
    for secret, source in content["secrets"].items():
        add_secret(secret, source)
    add_patterns(content["patterns"])
    return True
