"""One Markdown file about a recorded run, the failure first, to hand to an LLM.

A span is a timed part of a run: an LLM call, a tool call, a step, or a node of the agent's graph. A
checkpoint is a folder that keeps a run's code and facts about its system.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from sfa_logging._base.printable import log_lines, plain_text, printable
from sfa_logging._base.text import as_text, brief, format_timestamp, shorten, truncate
from sfa_logging._history.cause import FailureCause, cause_of
from sfa_logging._history.conversation import conversation
from sfa_logging._history.file_changes import RunChanges
from sfa_logging._history.story import story
from sfa_logging._journal import checkpoint
from sfa_logging._journal.call_figures import with_cached_tokens
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.checkpoint import CheckpointFolder
from sfa_logging._journal.model import RecordedRun, RecordedSpan, SpanContainer
from sfa_logging._llm.messages import request_messages
from sfa_logging._masking.text import mask_certain
from sfa_logging._printed.reading import printed_by
from sfa_logging._views.failed_tools import (
    FailedTool,
    failed_tools,
    failure_count_text,
    failure_lines,
)
from sfa_logging._views.markdown import MarkdownBlock, MarkdownSection, ends_first, fit

SMALLEST = 2000  # the least `max_chars` that leaves room for each section's heading
_LONGEST_EXCERPT = 2000  # characters of each text in the turn that led to a failure
_LONGEST_LABEL = 200
_LONGEST_TRAIL = 8  # spans
_MOST_FAILED_TOOLS = 20
_MOST_DIFFS = 300
_MOST_TOOLS = 3  # that are named for one change


def bundle(
    run: RecordedRun, subagents: list[RecordedRun], max_chars: int | None
) -> tuple[str, list[str]]:
    """Return Markdown of at most `max_chars` (from `SMALLEST` up), and what it leaves out."""
    checkpoints = [
        CheckpointFolder(note, run) for note in run.layouts if note.kind == checkpoint.KIND
    ]
    failed = failed_tools([run, *subagents])
    first_title = "Failure"
    if not run.problem:
        first_title = "Errors on the way"
    sections = [
        _section(first_title, _failures(run, subagents, failed), weight=12),
        _section("Run", _overview(run, checkpoints), weight=4),
        _section("Transcript", _transcript(run), "messages", weight=6, priority=ends_first),
        _section("File changes", _file_changes(run), "changes", weight=4, priority=ends_first),
        _section("Log", _log(run), weight=3),
        _section("Subagents", (_subagent(each, max_chars) for each in subagents), weight=2),
        _section("Code", _code(run, checkpoints), "files", weight=4, shortens_evenly=False),
    ]
    title = f"Run {_label(run.run_id)}: {run.status}"
    if failed:
        title += f"; {failure_count_text(failed, [run, *subagents])}"
    return fit(title, [section for section in sections if section.blocks], max_chars)


def _section(
    title: str, blocks: Iterable[MarkdownBlock], unit: str = "parts", **fitting: Any
) -> MarkdownSection:
    return MarkdownSection(title, list(blocks), unit, **fitting)


def _label(text: str) -> str:
    """Return users' text as inline code, so that Markdown takes it literally in a line of ours."""
    one_line = truncate(printable(text), _LONGEST_LABEL)
    return "`" + one_line.replace("`", "'") + "`"


def _block(heading: str, value: object, language: str = "text") -> MarkdownBlock:
    return MarkdownBlock(heading, plain_text(as_text(value)), language)


def _failures(
    run: RecordedRun, subagents: list[RecordedRun], failed: list[FailedTool]
) -> Iterator[MarkdownBlock]:
    """Yield how the run ended, what led there, and then each span and subagent that failed."""
    if run.problem:
        ending = f"The run ended as {run.status}"
        if run.exit_code is not None:
            ending += f", with exit status {run.exit_code}"
        yield _block(f"{ending}:", _error_text(run))
    if failed:
        lines = failure_lines(failed, run, _MOST_FAILED_TOOLS)
        yield _block("The tools that failed:", "\n".join(lines))
    cause = cause_of(run, subagents)
    if cause:
        yield from _leading_to(cause, run)
    for span in reversed(run.spans.values()):
        if not span.problem or run.needed_no_result_of(span):
            continue
        # A span that fails of the same error as one inside it says nothing new.
        if not any(inner.problem == span.problem for inner in span.children):
            yield _failed_span(span, run)
    for subagent in subagents:
        if subagent.problem:
            heading = f"Subagent {_label(subagent.run_id)}, {subagent.status}:"
            yield _block(heading, _error_text(subagent))


def _leading_to(cause: FailureCause, top: RecordedRun) -> Iterator[MarkdownBlock]:
    """Yield the subagent in which a failure began, its last turn, and its last output."""
    if cause.run is not top:
        heading = f"It began in the subagent {_label(cause.run.run_id)}:"
        yield _block(heading, _error_text(cause.run))
    if cause.call:
        heading = f"The turn that led to it, number {cause.turn}:"
        yield _block(heading, _turn_text(cause.call, cause.tools))
    printed = printed_by(cause.run).rstrip()
    if printed:
        yield _block("The last that it printed:", printed[-_LONGEST_EXCERPT:])


def _turn_text(call: RecordedSpan, tools: list[RecordedSpan]) -> str:
    """Return the last message of a request, the reply, and the tools that ran after it."""
    lines = []
    for message in request_messages(call.input)[-1:] + said_in(call):
        lines.append(f"[{message.role}] {shorten(message.content, _LONGEST_EXCERPT)}")
    if call.problem:
        lines.append(f"[{call.status}] {call.problem}")
    for tool in tools:
        arguments = shorten(as_text(tool.input), _LONGEST_EXCERPT)
        outcome = shorten(tool.problem or as_text(tool.output), _LONGEST_EXCERPT)
        lines.append(f"[tool {tool.name}, {tool.status}] {arguments}\n{outcome}")
    return "\n".join(lines)


def _failed_span(span: RecordedSpan, run: RecordedRun) -> MarkdownBlock:
    text = _error_text(span)
    if run.error and span.problem == run.error.message:
        text = run.error.message  # The run's own block has the traceback already.
    if span.kind == "tool":
        text = f"Arguments: {as_text(span.input)}\n{text}"
    return _block(f"{_label(_trail(span))}, {span.status}:", text)


def _trail(span: RecordedSpan) -> str:
    """Name a span with the innermost nodes around it, as in ``node plan > tool search``."""
    names = [f"{span.kind} {span.name}"]
    node = span.enclosing("node")
    while node and len(names) < _LONGEST_TRAIL:
        names.append(f"{node.kind} {node.name}")
        node = node.enclosing("node")
    if node:
        names.append("...")
    return " > ".join(reversed(names))


def _error_text(scope: SpanContainer) -> str:
    """Return the traceback if there is one, and otherwise the line on what went wrong."""
    if scope.error and scope.error.traceback:
        return scope.error.traceback
    return scope.problem or ""


def _overview(run: RecordedRun, checkpoints: list[CheckpointFolder]) -> Iterator[MarkdownBlock]:
    """Yield the run's facts, and its input, output and plan."""
    system: dict[str, Any] = {}
    if checkpoints:
        system = checkpoints[0].document(checkpoint.SYSTEM_INFO) or {}
    logged = checkpoint.logged_params(run)
    facts = _facts(run)
    facts["Command"] = run.process.get("argv")
    facts["Working folder"] = run.process.get("cwd")
    if "wrapped" not in run.process:  # Otherwise it is our launcher's Python, not the program's.
        facts["Python"] = run.process.get("python")
    facts["Git commit"] = system.get("git_sha")
    if system.get("git_sha") and system.get("git_dirty"):
        facts["Git commit"] = f"{system['git_sha']} with changes"
    facts["Dependencies"] = system.get("pyproject_deps")
    facts["Parameters"] = logged["parameters"]
    facts["Meta"] = logged["metadata"]
    facts["Artifacts"] = {artifact.path: artifact.description for artifact in run.artifacts}
    yield _block("Secrets are shown as `***`.", _listed(facts))

    for heading, value in {
        "Input": logged["input"],
        "Output": run.output,
        "Plan": run.spec,
    }.items():
        if value in (None, "", {}):
            continue
        if not isinstance(value, str):
            value = json.dumps(value, ensure_ascii=False, indent=1)
        yield _block(f"{heading}:", value)


def _facts(run: RecordedRun) -> dict[str, object]:
    """Return what is said of the run and of each subagent alike."""
    usage = run.usage
    facts: dict[str, object] = {
        "Agent": f"{run.agent}, version {run.version}",
        "Status": run.status,
        "Started": format_timestamp(run.start_time),
        "Duration": run.duration_text,
        "LLM calls": usage.calls,
        "Input tokens": usage.input_tokens,
        "Of those, cached": with_cached_tokens(usage, [run]).cached_tokens,
        "Output tokens": usage.output_tokens,
        "Calls with estimated figures": usage.estimated_calls,
        "Calls with no count of tokens": usage.uncounted_calls,
    }
    if not run.has_content:
        facts["Content"] = "not recorded, since recordContent was off"
    if usage.calls:
        facts["Cost"] = usage.cost_text
    return facts


def _listed(facts: dict[str, object]) -> str:
    """Return a line for each fact that is not empty or 0."""
    return "\n".join(f"{label}: {as_text(value)}" for label, value in facts.items() if value)


def _transcript(run: RecordedRun) -> Iterator[MarkdownBlock]:
    for turn in conversation(run):
        yield _block(f"{_label(turn.heading)}:", turn.body)


def _file_changes(run: RecordedRun) -> Iterator[MarkdownBlock]:
    """Yield each change under the call and tool that made it; of very many, the last ones."""
    changes = RunChanges(run)
    if changes.notice:
        yield _block("Not all changes are known:", changes.notice)
    earlier = changes.changes[:-_MOST_DIFFS]
    if earlier:
        lines = [f"call {one.call}: {one.change} {mask_certain(one.path)}" for one in earlier]
        yield _block("Earlier changes, without their diffs:", "\n".join(lines))
    for diff in changes.diffs(changes.changes[-_MOST_DIFFS:]):
        change = diff.change
        step = "Before the first call"
        if change.call:
            step = f"Call {change.call}"
        for tool in change.tools[-_MOST_TOOLS:]:
            step += ", " + _label(f"{tool.name} {brief(tool.input, _LONGEST_LABEL)}")
        heading = f"{step}: {change.change} {_label(diff.path)} ({diff.summary})"
        if diff.text:
            yield _block(f"{heading}:", diff.text, "diff")
        else:
            yield MarkdownBlock(f"{heading}.")


def _log(run: RecordedRun) -> Iterator[MarkdownBlock]:
    texts = {
        "Nodes, edges and tool calls:": "".join(log_lines(step) for step in story(run)),
        "Log messages:": _log_messages(run),
        "Printed output:": printed_by(run),
    }
    for heading, text in texts.items():
        if text:
            yield _block(heading, text)


def _log_messages(run: RecordedRun) -> str:
    messages = []
    for event in run.events("log"):
        text = "\n".join(part for part in (event["message"], event.get("traceback")) if part)
        messages.append(log_lines(f"{format_timestamp(event['time'])} {event['level']} {text}"))
    return "".join(messages)


def _subagent(run: RecordedRun, max_chars: int | None) -> MarkdownBlock:
    """Return one block with a subagent's facts, conversation and log."""
    facts = {"Called by": run.parent_run_id, **_facts(run)}
    facts.update(Input=run.input, Output=run.output, Error=run.problem)
    turns = "".join(f"\n[{turn.heading}]\n{turn.body}\n" for turn in conversation(run))
    text = f"{_listed(facts)}\n{turns}\n{_log_messages(run)}"
    if max_chars:  # More could never be shown, so do not hold it in memory.
        text = shorten(text, max_chars)
    return _block(f"{_label(run.run_id)}:", text)


def _code(run: RecordedRun, checkpoints: list[CheckpointFolder]) -> Iterator[MarkdownBlock]:
    """Yield the script, then the files that a traceback names, then the rest."""
    complete = [folder for folder in checkpoints if folder.document(checkpoint.SYSTEM_INFO)]
    files = []
    try:
        if complete:
            files = list(complete[0].code())
    except OSError as error:
        yield _block("The checkpoint's code cannot be read:", str(error))
        return
    if not files:
        yield MarkdownBlock("No code was kept. A checkpoint (`--checkpoint-dir`) keeps it.")
        return
    script, *others = files
    tracebacks = _all_tracebacks(run).replace("\\", "/")
    others.sort(key=lambda file: f'/{file.path}"' not in tracebacks)
    for file in [script, *others]:
        text = file.text
        if text is None:
            continue
        language = "text"
        if file.path.endswith((".py", ".pyi")):
            language = "python"
        yield _block(f"{_label(file.path)}:", text, language)


def _all_tracebacks(run: RecordedRun) -> str:
    errors = [scope.error for scope in (run, *run.spans.values()) if scope.error]
    return "".join(error.traceback or "" for error in errors)
