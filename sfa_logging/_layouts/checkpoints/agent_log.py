"""`agent.log`: the whole checkpoint as one text, in eight sections."""

from __future__ import annotations

import hashlib
import json
import mimetypes
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from sfa_logging._base.printable import log_lines, plain_text, printable
from sfa_logging._base.text import as_text, format_timestamp, shorten, to_json
from sfa_logging._history.conversation import ConversationTurn
from sfa_logging._history.story import story
from sfa_logging._journal.checkpoint import (
    ARCHIVE,
    ARTIFACTS,
    JOURNAL,
    OUTPUT_LOG,
    PARAMS,
    CheckpointFolder,
)
from sfa_logging._journal.model import RecordedRun
from sfa_logging._llm.parts import without_blobs
from sfa_logging._masking.text import mask
from sfa_logging._printed.screen import read_shown

_MOST_PRINTED = 128 * 1024
_LONGEST_VALUE = 32 * 1024
_LEFT_OUT = "[... left out; all of it is in {} ...]"
_LIKE_A_DELIMITER = re.compile(r"^(?=\\*[^\S\n]*(?:--- [A-Z]|===== FILE))", re.MULTILINE)
_INLINE_IN_MEMORY = 256 * 1024
_NOTHING = "(none)\n"

Document = dict[str, Any]


def write(
    file: IO[str],
    folder: CheckpointFolder,
    run: RecordedRun,
    turns: Iterable[ConversationTurn],
    params: Document,
    system: Document,
) -> None:
    """Write all of `agent.log`. `params` and `system` are the checkpoint's two JSON documents."""
    is_inlined = params.get("configuration", {}).get("inlineCode") is not False
    # The index fills this for the section after it, so that the archive is unpacked only once.
    with SpooledTemporaryFile(
        _INLINE_IN_MEMORY, "w+", encoding="utf-8", newline="", dir=folder.path
    ) as spool:
        inline = None
        if is_inlined:
            inline = spool
        report = system.get("snapshot") or {}
        notes = [*system.get("notes", ()), *folder.damage]
        sections = {
            "METADATA": _metadata(run, params, system, notes),
            "PARAMETERS": _parameters(params),
            "CODE SNAPSHOT (INDEX)": _code_index(folder, report, inline),
            "CODE SNAPSHOT (INLINE)": _inline_code(inline),
            "LLM MESSAGES": _messages(turns),
            "AGENT GRAPH": (_escaped(log_lines(line)) for line in story(run)),
            "BACKTEST LOG": _printed(folder),
            "ARTIFACTS INDEX": _artifacts(folder, run),
        }
        for title, parts in sections.items():
            first_part = next(parts, _NOTHING)
            file.write(f"--- {title} ---\n{first_part}")
            file.writelines(parts)
            file.write("\n")


def _escaped(text: str) -> str:
    """Return whole lines, with a backslash before each that could pass for a delimiter."""
    text = plain_text(text)
    if "---" in text or "===== FILE" in text:
        text = _LIKE_A_DELIMITER.sub(r"\\", text)
    if text and not text.endswith("\n"):
        text += "\n"
    return text


def _field(label: str, value: object) -> str:
    """Return ``label: value``, with any further lines indented."""
    text = "unknown"
    if value is not None:
        text = shorten(without_blobs(as_text(value)), _LONGEST_VALUE, _LEFT_OUT.format(JOURNAL))
    return _escaped(f"{label}: {text}".replace("\n", "\n    "))


def _metadata(
    run: RecordedRun, params: Document, system: Document, notes: list[Any]
) -> Iterator[str]:
    commit = system.get("git_sha")
    if commit and system.get("git_dirty"):
        commit += " (with changes)"
    exit_code = "none"
    if run.exit_code is not None:
        exit_code = str(run.exit_code)
    yield _field("Run id", run.run_id)
    yield _field("Agent", f"{run.agent}, version {run.version}")
    yield _field("Session", run.session_id)
    yield _field("Start time", format_timestamp(run.start_time))
    yield _field("Duration", run.duration_text or None)
    yield _field("Git commit", commit)
    yield _field("Working folder", run.process.get("cwd"))
    yield _field("Python", system.get("python") or run.process.get("python"))
    yield _field("OS", system.get("os"))
    yield _field("Exit status", f"{exit_code} ({run.status})")
    yield from _optional_metadata(run, params)
    for note in notes:
        yield _field("Note", note)


def _optional_metadata(run: RecordedRun, params: Document) -> Iterator[str]:
    """Yield the fields that only some runs have."""
    if run.error and run.error.traceback:
        yield _field("Error", run.error.traceback)
    elif run.problem:
        yield _field("Error", run.problem)
    if run.parent_run_id:
        yield _field("Parent run", run.parent_run_id)
    if run.usage.calls:
        yield _field("LLM calls", f"{run.usage.calls}, cost {run.usage.cost_text}")
    output = run.output
    if output not in (None, ""):
        yield _field("Output", output)
    if params.get("metadata"):
        yield _field("Meta", params["metadata"])


def _parameters(params: Document) -> Iterator[str]:
    shown = {}
    for key, value in params.items():
        if key in ("run_id", "metadata"):  # The section before has them.
            continue
        text = to_json(value)
        shortened = shorten(without_blobs(text), _LONGEST_VALUE, _LEFT_OUT.format(PARAMS))
        if shortened != text:
            value = _parsed_if_whole(shortened)
        shown[key] = value
    yield _escaped(json.dumps(shown, ensure_ascii=False, indent=2))


def _parsed_if_whole(text: str) -> object:
    """Parse a shortened JSON text if it is still valid, and else return the text."""
    with suppress(ValueError):
        return json.loads(text)
    return text


def _code_index(
    folder: CheckpointFolder, report: Document, inline: IO[str] | None
) -> Iterator[str]:
    """Yield a line for each file, stored or skipped, and write the text files to `inline`."""
    masked = set(report.get("masked", ()))
    try:
        for file in folder.code():
            digest = hashlib.sha256(file.content).hexdigest()
            line = f"sha256:{digest} {len(file.content):>9}  {printable(file.path)}"
            if file.path in masked:
                line += "  (secrets masked)"
            yield line + "\n"
            text = file.text
            if inline and text is not None:
                inline.write(f"===== FILE: {printable(file.path)} =====\n{_escaped(text)}")
    except FileNotFoundError:
        yield "(no snapshot was taken)\n"
    except OSError as error:
        folder.damage.append(f"cannot read {folder.file(ARCHIVE)}: {error}")
        yield _field("Note", str(error))
    for skipped in report.get("skipped", ()):
        yield f"Skipped: {printable(skipped['path'])} ({printable(skipped['reason'])})\n"
    if report.get("more_skipped"):
        yield f"Skipped: {report['more_skipped']} more\n"


def _inline_code(inline: IO[str] | None) -> Iterator[str]:
    if inline is None:
        yield f"(left out on request; see {ARCHIVE})\n"
        return
    inline.seek(0)
    yield from iter(lambda: inline.read(_INLINE_IN_MEMORY), "")


def _messages(turns: Iterable[ConversationTurn]) -> Iterator[str]:
    for turn in turns:
        heading = f"[{format_timestamp(turn.time)}] {printable(turn.heading)}"
        body = plain_text(without_blobs(turn.body))
        yield _escaped(f"{heading}\n{body}".rstrip().replace("\n", "\n    "))


def _printed(folder: CheckpointFolder) -> Iterator[str]:
    gap = f"[... output left out; all of it is in {ARTIFACTS}/{OUTPUT_LOG} ...]"
    text = read_shown(folder.output_log, _MOST_PRINTED, gap)
    if text:
        yield _escaped(without_blobs(mask(text)))


def _artifacts(folder: CheckpointFolder, run: RecordedRun) -> Iterator[str]:
    if os.path.exists(folder.output_log):
        yield f"{ARTIFACTS}/{OUTPUT_LOG}\ttext/plain\tWhat the run printed\n"
    for name, event in folder.artifacts(run).items():
        description = str(event.get("description") or "")
        if event.get("problem"):
            description += f" (not stored: {event['problem']})"
        elif event.get("masked"):
            description += " (secrets masked)"
        columns = (f"{ARTIFACTS}/{name}", _media_type(name), description.strip())
        yield "\t".join(map(printable, columns)) + "\n"


def _media_type(name: str) -> str:
    # With the underscore, a name such as `data:x` is not taken for a URL.
    media_type, compression = mimetypes.guess_type(f"_{name}")
    if compression == "gzip":
        return "application/gzip"
    if compression or not media_type:
        return "application/octet-stream"
    return media_type
