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

from sfa_logging._base.clock import format_duration, format_timestamp
from sfa_logging._base.printable import log_lines, plain_text, printable
from sfa_logging._base.text import as_text, shorten, to_json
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
    is_inlined = params.get("configuration", {}).get("inlineCode") is not False
    # The index fills this for the section after it, so that the archive is unpacked only once.
    with SpooledTemporaryFile(
        _INLINE_IN_MEMORY, "w+", encoding="utf-8", newline="", dir=folder.path
    ) as inline:
        report = system.get("snapshot") or {}
        sections = {
            "METADATA": _metadata(run, params, system, [*system.get("notes", ()), *folder.damage]),
            "PARAMETERS": _parameters(params),
            "CODE SNAPSHOT (INDEX)": _code_index(folder, report, inline if is_inlined else None),
            "CODE SNAPSHOT (INLINE)": _inline_code(inline if is_inlined else None),
            "LLM MESSAGES": _messages(turns),
            "AGENT GRAPH": (_escaped(log_lines(line)) for line in story(run)),
            "BACKTEST LOG": _printed(folder),
            "ARTIFACTS INDEX": _artifacts(folder, run),
        }
        for title, parts in sections.items():
            file.write(f"--- {title} ---\n{next(parts, _NOTHING)}")
            file.writelines(parts)
            file.write("\n")


def _escaped(text: str) -> str:
    """Return whole lines, with a backslash before each that could pass for a delimiter."""
    text = plain_text(text)
    if "--- " in text or "===== FILE" in text:
        text = _LIKE_A_DELIMITER.sub(r"\\", text)
    return text if text.endswith("\n") or not text else text + "\n"


def _brief(text: str, whole_in: str) -> str:
    gap = f"[... left out; all of it is in {whole_in} ...]"
    return shorten(without_blobs(text), _LONGEST_VALUE, gap)


def _field(label: str, value: object) -> str:
    text = "unknown" if value is None else _brief(as_text(value), JOURNAL)
    return _escaped(f"{label}: {text}".replace("\n", "\n    "))


def _metadata(
    run: RecordedRun, params: Document, system: Document, notes: list[Any]
) -> Iterator[str]:
    commit = system.get("git_sha")
    fields = {
        "Run id": run.run_id,
        "Agent": f"{run.agent}, version {run.version}",
        "Session": run.session_id,
        "Start time": format_timestamp(run.start_time),
        "Duration": None if run.duration_ms is None else format_duration(run.duration_ms),
        "Git commit": commit and commit + (" (with changes)" if system.get("git_dirty") else ""),
        "Working folder": run.process.get("cwd"),
        "Python": system.get("python") or run.process.get("python"),
        "OS": system.get("os"),
        "Exit status": f"{'none' if run.exit_code is None else run.exit_code} ({run.status})",
    }
    cost = run.usage.calls and run.usage.cost_text
    if_any = {
        "Error": run.error.traceback or run.problem if run.error else run.problem,
        "Parent run": run.parent_run_id,
        "LLM calls": cost and f"{run.usage.calls}, cost {cost}",
        "Output": None if (output := run.output) is None else as_text(output),
        "Meta": params.get("metadata"),
    }
    fields.update((label, value) for label, value in if_any.items() if value)
    yield from (_field(label, value) for label, value in fields.items())
    yield from (_field("Note", note) for note in notes)


def _parameters(params: Document) -> Iterator[str]:
    shown = {}
    for key, value in params.items():
        text = to_json(value)
        brief = _brief(text, PARAMS)
        if key not in ("run_id", "metadata"):
            shown[key] = value if brief == text else _parsed_if_whole(brief)
    yield _escaped(json.dumps(shown, ensure_ascii=False, indent=2))


def _parsed_if_whole(text: str) -> object:
    with suppress(ValueError):
        return json.loads(text)
    return text


def _code_index(
    folder: CheckpointFolder, report: Document, inline: IO[str] | None
) -> Iterator[str]:
    masked = set(report.get("masked", ()))
    try:
        for file in folder.code():
            mark = "  (secrets masked)" if file.path in masked else ""
            digest = hashlib.sha256(file.content).hexdigest()
            yield f"sha256:{digest} {len(file.content):>9}  {printable(file.path)}{mark}\n"
            if inline and (text := file.text) is not None:
                inline.write(f"===== FILE: {printable(file.path)} =====\n{_escaped(text)}")
    except FileNotFoundError:
        yield "(no snapshot was taken)\n"
    except OSError as error:
        folder.damage.append(f"cannot read {folder.file(ARCHIVE)}: {error}")
        yield _field("Note", str(error))
    for skipped in report.get("skipped", ()):
        yield f"Skipped: {printable(skipped['path'])} ({printable(skipped['reason'])})\n"
    if more := report.get("more_skipped"):
        yield f"Skipped: {more} more\n"


def _inline_code(inline: IO[str] | None) -> Iterator[str]:
    if inline is None:
        yield f"(left out on request; see {ARCHIVE})\n"
        return
    inline.seek(0)
    while text := inline.read(_INLINE_IN_MEMORY):
        yield text


def _messages(turns: Iterable[ConversationTurn]) -> Iterator[str]:
    for turn in turns:
        heading = f"[{format_timestamp(turn.time)}] {printable(turn.heading)}"
        yield _escaped(
            f"{heading}\n{plain_text(without_blobs(turn.body))}".rstrip().replace("\n", "\n    ")
        )


def _printed(folder: CheckpointFolder) -> Iterator[str]:
    gap = f"[... output left out; all of it is in {ARTIFACTS}/{OUTPUT_LOG} ...]"
    if text := read_shown(folder.output_log, _MOST_PRINTED, gap):
        yield _escaped(without_blobs(mask(text)))


def _artifacts(folder: CheckpointFolder, run: RecordedRun) -> Iterator[str]:
    if os.path.exists(folder.output_log):
        yield f"{ARTIFACTS}/{OUTPUT_LOG}\ttext/plain\tWhat the run printed\n"
    for name, news in folder.artifacts(run).items():
        description = str(news.get("description") or "")
        if news.get("problem"):
            description += f" (not stored: {news['problem']})"
        elif news.get("masked"):
            description += " (secrets masked)"
        media_type, encoding = mimetypes.guess_type(f"_{name}")
        media_type = "application/gzip" if encoding == "gzip" else None if encoding else media_type
        columns = (
            f"{ARTIFACTS}/{name}",
            media_type or "application/octet-stream",
            description.strip(),
        )
        yield "\t".join(map(printable, columns)) + "\n"
