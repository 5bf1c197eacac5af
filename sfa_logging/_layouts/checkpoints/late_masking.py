"""Taking secrets that were learnt late out of those files of a checkpoint that the run gathered."""

from __future__ import annotations

import io
import os
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from sfa_logging._base.documents import write_json
from sfa_logging._journal import checkpoint as names
from sfa_logging._journal.checkpoint import CheckpointFolder
from sfa_logging._journal.model import RecordedRun
from sfa_logging._layouts.checkpoints.archive import SnapshotReport, mask_archive_again
from sfa_logging._masking.copies import (
    BinarySecretError,
    copy_without_secrets,
    may_hold_late_secret,
)
from sfa_logging._masking.late import LateSecrets
from sfa_logging._printed.tee.output_log import mask_log_again


def mask_gathered_files(folder: CheckpointFolder, run: RecordedRun, late: LateSecrets) -> bool:
    """Mask the parameters, the code and the artifacts. Tell whether any had a secret."""
    old_params = folder.document(names.PARAMS) or {}
    old_system = folder.document(names.SYSTEM_INFO) or {}
    params = late.mask_members(old_params, kept=["run_id"])
    system = late.mask_members(old_system, kept=["git_sha"])
    has_changed = params != old_params or system != old_system
    if _mask_code(folder, params.get("script"), system, late):
        has_changed = True
    if _mask_artifacts(folder, run, system, late):
        has_changed = True
    if has_changed and params:
        params["masked"] = sorted({*params.get("masked", ()), *late.sources})
        write_json(folder.file(names.PARAMS), params)
    if has_changed and system:
        write_json(folder.file(names.SYSTEM_INFO), system)
    return has_changed


def _mask_code(
    folder: CheckpointFolder, script: str | None, system: dict[str, Any], late: LateSecrets
) -> bool:
    """Mask the archive, and bring its report in `system` up to date."""
    path = folder.file(names.ARCHIVE)
    if not os.path.isfile(path):
        return False
    status = os.stat(path)
    identity = (status.st_dev, status.st_ino, status.st_mtime_ns)
    if identity in late.clean_files:
        return False
    report = SnapshotReport(**system.get("snapshot") or {})
    may_have_one = any(
        may_hold_late_secret(io.BytesIO(file.content), len(file.content), late)
        for file in folder.code()
    )
    if may_have_one and mask_archive_again(path, script, report):
        system["snapshot"] = asdict(report)
        return True
    late.clean_files.add(identity)
    return False


def _mask_artifacts(
    folder: CheckpointFolder, run: RecordedRun, system: dict[str, Any], late: LateSecrets
) -> bool:
    """Mask the copies. A binary one with a secret is deleted, with a note in `system`."""
    copies = [names.OUTPUT_LOG]
    for name, event in folder.artifacts(run).items():
        # A file that the program wrote straight into the checkpoint is no copy, and has to stay.
        is_original = event.get("source") == folder.file(names.ARTIFACTS, name)
        if not event.get("problem") and not is_original:
            copies.append(name)
    has_changed = False
    for name in copies:
        path = folder.file(names.ARTIFACTS, name)
        try:
            with suppress(FileNotFoundError):
                if _mask_copy(path, late, is_printed=name == names.OUTPUT_LOG):
                    has_changed = True
        except BinarySecretError as error:
            os.unlink(path)
            note = f"{names.ARTIFACTS}/{name} was deleted: {error}"
            system["notes"] = [*system.get("notes", ()), note]
            has_changed = True
    return has_changed


def _mask_copy(path: str, late: LateSecrets, *, is_printed: bool) -> bool:
    """Mask one file in place, and tell whether it changed. Raises `BinarySecretError`."""
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        if not may_hold_late_secret(file, size, late):
            return False
    if is_printed:
        return mask_log_again(path)
    return copy_without_secrets(path, path, size)
