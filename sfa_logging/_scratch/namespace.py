"""Showing a copy at its folder's own path, to one program only, by a Linux mount namespace."""

from __future__ import annotations

import json
import os
import subprocess
import sys

from sfa_logging._base.scratch_place import UNCOVERED_PREFIX

_SCRIPT = os.path.join(os.path.dirname(__file__), "enter_namespace.py")


class MountPlan:
    """The mounts that put `copy` in the place of `folder`. Their helper files go below `root`."""

    def __init__(self, folder: str, copy: str, root: str) -> None:
        self._folder = folder
        self._copy = copy
        self._root = root
        self._layers: dict[str, str] = {}
        self._trial: subprocess.Popen[bytes] | None = None

    def add_overlay(self, path: str) -> None:
        """Show the real contents of a subfolder that was not copied. Changes go to the copy."""
        layer = os.path.join(self._root, "layers", str(len(self._layers)))
        os.makedirs(os.path.join(layer, "work"))
        os.symlink(UNCOVERED_PREFIX + os.path.join(self._folder, path), f"{layer}/lower")
        os.symlink(os.path.join(self._copy, path), f"{layer}/upper")
        self._layers[path] = layer

    def wrap(self, command: list[str], working_folder: str) -> list[str]:
        """Return a command line that runs `command` with these mounts."""
        return [*self._script_command(), working_folder, *command]

    def start_trial(self) -> None:
        """Try the mounts. Many containers forbid them, and so does Ubuntu since 24.04."""
        if sys.platform == "linux":
            null = subprocess.DEVNULL
            command = self._script_command()
            self._trial = subprocess.Popen(command, stdin=null, stdout=null, stderr=null)

    def has_passed_trial(self) -> bool:
        """Wait for the trial, and tell whether it worked. False if none was started."""
        return self._trial is not None and self._trial.wait() == 0

    def _script_command(self) -> list[str]:
        # A folder may have been taken out of the copy since, as the recorded run did not have it.
        layers = {path: one for path, one in self._layers.items() if os.path.isdir(f"{one}/upper")}
        plan = {
            "folder": self._folder,
            "copy": self._copy,
            "prefix": UNCOVERED_PREFIX,
            "layers": layers,
        }
        return [sys.executable, "-I", "-S", _SCRIPT, json.dumps(plan)]


def can_overlay(folder: str, path: str, root: str) -> bool:
    """Try whether the file systems allow an overlay over a subfolder, which older ones do not."""
    trial_root = os.path.join(root, "overlay-trial")
    copy = os.path.join(trial_root, "copy")
    os.makedirs(os.path.join(copy, path))
    plan = MountPlan(folder, copy, trial_root)
    plan.add_overlay(path)
    plan.start_trial()
    return plan.has_passed_trial()
