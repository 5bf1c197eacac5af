"""Where a text of a request came from, which decides how much of it may change."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum


class Origin(Enum):
    """Who wrote a text."""

    ENVIRONMENT = "environment"  # the system prompt, tools' descriptions and programs' output
    TASK = "task"  # every other user message, and a request's options
    REPLY = "reply"  # what the model said earlier, as the request repeats it
    TOOL_ARGUMENTS = "tool arguments"  # of a tool that is marked for replay


_ORIGIN_BY_ROLE = {
    "system": Origin.ENVIRONMENT,
    "developer": Origin.ENVIRONMENT,
    "system_input": Origin.ENVIRONMENT,
    "tool": Origin.ENVIRONMENT,
    "function": Origin.ENVIRONMENT,
    "assistant": Origin.REPLY,
    "model": Origin.REPLY,
    "model_output": Origin.REPLY,
}


def origin_of_role(role: str) -> Origin:
    """Return the origin of a message that has this role."""
    return _ORIGIN_BY_ROLE.get(role, Origin.TASK)


# Many agents put what a program said into a user message. Each pattern matches such a part.
_OUTPUT_TAG = (
    r"(?:[a-z]+[_-]){0,3}"
    r"(?:output|stdout|stderr|observation|results?|reminder|notification|env|environment)"
    r"(?:_head|_tail|_details|_info|_context)?"
    r"|(?:session|system|editor)_(?:context|information)|tool_response"
)
_OUTPUT_HEADING = (
    r"observation|std(?:out|err)|(?:exit|return) ?(?:code|status)"
    r"|(?:tool|command|shell|execution|function) (?:output|result|response)s?"
    r"|(?:output|result) (?:of|from) [^\n:]{1,200}"
    r"|[^\n]{0,40}\b(?:got|gave|produced|printed) th(?:is|e following) output"
)
PROGRAM_OUTPUT = {
    "an element that is named for output": rf"<(?P<tag>{_OUTPUT_TAG})(?: [^<>\n]*)?>"
    r"(?s:.*?)(?:</(?P=tag)>|\Z)",
    "all that follows a heading for output": rf"^(?i:{_OUTPUT_HEADING}):(?s:.*)",
    "a message that begins as a result": r"\A(?i:output|result):(?s:.*)",
    "a command's result as JSON": r'\A\s*\{\s*"(?:returncode|exit_?[cC]ode|stdout|output)":(?s:.*)',
    "git's line about a new commit": r"^\[[^\]\n]{1,100} [0-9a-f]{7,40}\] ",
    "the head of a commit in git's log": r"^commit [0-9a-f]{40}\b.*\n(?:Merge|Author): ",
    "the blobs in a diff of git's": r"^index [0-9a-f]{7,40}\.\.[0-9a-f]{7,40}\b",
    "a report of a commit that was made": r"^I (?:have )?committed [^\n]{0,60}hash [0-9a-f]{7,40}",
}
_ANY_OUTPUT = re.compile("|".join(PROGRAM_OUTPUT.values()), re.MULTILINE)


def stretches_by_origin(text: str, origin: Origin) -> Iterator[tuple[int, int, Origin]]:
    """Yield where each stretch of a text starts and ends, with its own origin."""
    position = 0
    if origin is Origin.TASK:
        for output in _ANY_OUTPUT.finditer(text):
            yield position, output.start(), origin
            yield output.start(), output.end(), Origin.ENVIRONMENT
            position = output.end()
    yield position, len(text), origin
