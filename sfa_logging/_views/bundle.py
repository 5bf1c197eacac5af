"""One Markdown file about a recorded run, the failure first, to hand to an LLM."""

from __future__ import annotations

import json
from collections.abc import Iterator

from sfa_logging._base.clock import format_timestamp
from sfa_logging._base.printable import log_lines, plain_text, printable
from sfa_logging._base.text import as_text, shorten, truncate
from sfa_logging._history.cause import FailureCause, cause_of
from sfa_logging._history.conversation import conversation
from sfa_logging._history.story import story
from sfa_logging._journal import checkpoint as names
from sfa_logging._journal.calls import said_in
from sfa_logging._journal.checkpoint import CheckpointFolder
from sfa_logging._journal.model import RecordedRun, RecordedSpan
from sfa_logging._llm.messages import request_messages
from sfa_logging._printed.reading import printed_by
from sfa_logging._views.markdown import Block, Section, ends_first, fit

SMALLEST = 2000
_LONGEST_OF_A_TURN = 2000
_LONGEST_LABEL = 200
_LONGEST_TRAIL = 8
_SURVIVED = "Errors that it got over"


def bundle(
    run: RecordedRun, below: list[RecordedRun], max_chars: int | None
) -> tuple[str, list[str]]:
    """Return Markdown of at most `max_chars` (from `SMALLEST` up), and what it leaves out."""
    writer = _Writer(run, below, max_chars)
    sections = [
        Section(
            "Failure" if run.problem else _SURVIVED, list(writer.failure()), "parts", weight=12
        ),
        Section("Run", list(writer.overview()), "parts", weight=4),
        Section("Transcript", list(writer.transcript()), "messages", 6, ends_first),
        Section("Log", list(writer.log()), "parts", weight=3),
        Section("Subagents", list(writer.subagents()), "parts", weight=2),
        Section("Code", list(writer.code()), "files", weight=4, shortens_evenly=False),
    ]
    title = f"Run {_label(run.run_id)}: {run.status}"
    return fit(title, [section for section in sections if section.blocks], max_chars)


def _label(text: str) -> str:
    """Return users' text for a line of ours, where Markdown must take it literally."""
    return f"`{truncate(printable(text), _LONGEST_LABEL).replace('`', chr(39))}`"


def _block(heading: str, value: object, language: str = "text") -> Block:
    return Block(heading, plain_text(as_text(value)), language)


def _trail(span: RecordedSpan) -> str:
    """A label has no room for more than the innermost nodes."""
    trail = [span]
    while len(trail) < _LONGEST_TRAIL and (node := trail[-1].enclosing("node")):
        trail.append(node)
    start = "... > " if trail[-1].enclosing("node") else ""
    return start + " > ".join(f"{each.kind} {each.name}" for each in reversed(trail))


def _leading_to(cause: FailureCause, top: RecordedRun) -> Iterator[Block]:
    if cause.run is not top:
        yield _block(f"It began in the subagent {_label(cause.run.run_id)}:", _cause(cause.run))
    if call := cause.call:
        asked = request_messages(call.input)[-1:]
        said = said_in(call)
        lines = [f"[{m.role}] {shorten(m.content, _LONGEST_OF_A_TURN)}" for m in asked + said]
        lines += [f"[{call.status}] {call.problem}"] * bool(call.problem)
        for tool in cause.tools:
            outcome = shorten(tool.problem or as_text(tool.output), _LONGEST_OF_A_TURN)
            given = shorten(as_text(tool.input), _LONGEST_OF_A_TURN)
            lines.append(f"[tool {tool.name}, {tool.status}] {given}\n{outcome}")
        yield _block(f"The turn that led to it, number {cause.turn}:", "\n".join(lines))
    if printed := printed_by(cause.run).rstrip():
        yield _block("The last that it printed:", printed[-_LONGEST_OF_A_TURN:])


class _Writer:
    def __init__(self, run: RecordedRun, below: list[RecordedRun], max_chars: int | None) -> None:
        self._run, self._max_chars = run, max_chars
        self._subagents = below
        folders = [CheckpointFolder(note, run) for note in run.layouts if note.kind == names.KIND]
        self._checkpoints = [each for each in folders if each.document(names.SYSTEM_INFO)]
        self._system = (folders and folders[0].document(names.SYSTEM_INFO)) or {}

    def failure(self) -> Iterator[Block]:
        run = self._run
        if run.problem:
            code = "" if run.exit_code is None else f", with exit status {run.exit_code}"
            yield _block(f"The run ended as {run.status}{code}:", _cause(run))
        if cause := cause_of(run, self._subagents):
            yield from _leading_to(cause, run)
        troubled = [s for s in run.spans.values() if s.problem and not run.needed_no_result_of(s)]
        # The innermost say most: those around them fail of the same error.
        for span in reversed(troubled):
            if not any(inner.problem == span.problem for inner in span.children):
                is_told = run.error and span.problem == run.error.message
                given = "" if span.kind != "tool" else f"Arguments: {as_text(span.input)}\n"
                why = span.problem if is_told else _cause(span)
                yield _block(f"{_label(_trail(span))}, {span.status}:", f"{given}{why}")
        for child in self._subagents:
            if child.problem:
                yield _block(f"Subagent {_label(child.run_id)}, {child.status}:", _cause(child))

    def overview(self) -> Iterator[Block]:
        run, system = self._run, self._system
        commit = system.get("git_sha")
        logged = names.logged_params(run)
        facts = {
            **_facts(run),
            "Command": run.process.get("argv"),
            "Working folder": run.process.get("cwd"),
            "Python": "wrapped" not in run.process and run.process.get("python"),
            "Git commit": commit and f"{commit}{' with changes' * bool(system.get('git_dirty'))}",
            "Dependencies": system.get("pyproject_deps"),
            "Parameters": logged["parameters"],
            "Meta": logged["metadata"],
            "Artifacts": {each.path: each.description for each in run.artifacts},
        }
        yield _block("Secrets are shown as `***`.", _listed(facts))
        for heading, value in (
            ("Input", logged["input"]),
            ("Output", run.output),
            ("Plan", run.spec),
        ):
            if value not in (None, "", {}):
                text = json.dumps(value, ensure_ascii=False, indent=1)
                yield _block(f"{heading}:", value if isinstance(value, str) else text)

    def transcript(self) -> Iterator[Block]:
        for turn in conversation(self._run):
            yield _block(f"{_label(turn.heading)}:", turn.body)

    def log(self) -> Iterator[Block]:
        if steps := "".join(map(log_lines, story(self._run))):
            yield _block("Nodes, edges and tool calls:", steps)
        if messages := "".join(_messages(self._run)):
            yield _block("Log messages:", messages)
        if printed := printed_by(self._run):
            yield _block("Printed output:", printed)

    def subagents(self) -> Iterator[Block]:
        for child in self._subagents:
            facts = {"Called by": child.parent_run_id, **_facts(child)}
            facts.update(Input=child.input, Output=child.output, Error=child.problem)
            turns = "".join(f"\n[{turn.heading}]\n{turn.body}\n" for turn in conversation(child))
            text = f"{_listed(facts)}\n{turns}\n{''.join(_messages(child))}"
            text = shorten(text, self._max_chars) if self._max_chars else text
            yield _block(f"{_label(child.run_id)}:", text)

    def code(self) -> Iterator[Block]:
        """The script, then the files that a traceback names, then the rest."""
        try:
            files = list(self._checkpoints[0].code()) if self._checkpoints else []
        except OSError as error:
            yield _block("The checkpoint's code cannot be read:", str(error))
            return
        if not files:
            yield Block("No code was kept. A checkpoint (`--checkpoint-dir`) keeps it.")
        scopes = (self._run, *self._run.spans.values())
        traces = "".join(s.error.traceback or "" for s in scopes if s.error).replace("\\", "/")
        rest = sorted(files[1:], key=lambda file: f'/{file.path}"' not in traces)
        for file in files[:1] + rest:
            if (text := file.text) is not None:
                language = "python" if file.path.endswith((".py", ".pyi")) else "text"
                yield _block(f"{_label(file.path)}:", text, language)


def _cause(scope: RecordedRun | RecordedSpan) -> str:
    return (scope.error and scope.error.traceback) or scope.problem or ""


def _facts(run: RecordedRun) -> dict[str, object]:
    usage = run.usage
    return {
        "Agent": f"{run.agent}, version {run.version}",
        "Status": run.status,
        "Started": format_timestamp(run.start_time),
        "Duration": run.duration_text or None,
        "LLM calls": usage.calls,
        "Input tokens": usage.input_tokens,
        "Output tokens": usage.output_tokens,
        "Calls with estimated figures": usage.estimated_calls or None,
        "Calls with no count of tokens": usage.uncounted_calls or None,
        "Cost": usage.calls and usage.cost_text,
    }


def _listed(facts: dict[str, object]) -> str:
    return "\n".join(f"{label}: {as_text(value)}" for label, value in facts.items() if value)


def _messages(run: RecordedRun) -> Iterator[str]:
    for event in run.events("log"):
        text = "\n".join(filter(None, (event["message"], event.get("traceback"))))
        yield log_lines(f"{format_timestamp(event['time'])} {event['level']} {text}")
