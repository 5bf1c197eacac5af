"""What a tool returned or raised, kept so that a replay can give back that very thing, or none."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from sfa_logging._base.diagnostics import describe_error
from sfa_logging._base.text import as_text
from sfa_logging._journal.encoding import missing_from
from sfa_logging._masking.repeats import clean_plain
from sfa_logging._masking.text import MASK
from sfa_logging._masking.values import DEEPEST_NESTING, snapshot

_NOT_PLAIN = "is not plain data (None, bool, numbers, str, list, and dict with str keys)"


class ToolOutcome(NamedTuple):
    value: Any = None
    error: Exception | None = None
    is_awaited: bool = False

    def give(self) -> Any:
        return self._give_later() if self.is_awaited else self._give_now()

    def _give_now(self) -> Any:
        if self.error:
            raise self.error
        return self.value

    async def _give_later(self) -> Any:
        return self._give_now()


def note_on_result(value: object) -> dict[str, Any]:
    """Return the `outcome` of a span's end, whose `output` is the value itself."""
    flaw = _flaw(value)
    return {"flaw": f"its result {flaw}"} if flaw else {}


def note_on_error(error: BaseException) -> dict[str, Any]:
    kind = type(error)
    _, arguments, *_ = _builtin_base(kind).__reduce__(error)
    state = {"args": list(arguments), "attributes": vars(error)}
    flaw = _flaw(state) or (None if isinstance(error, Exception) else "is no Exception")
    if not flaw and describe_error(_rebuilt(kind, state)) != describe_error(error):
        flaw = "cannot be made again from its arguments"
    if flaw:
        return {"flaw": f"the {kind.__name__} that it raised {flaw}"}
    return {"raised": {"module": kind.__module__, "class": kind.__qualname__, **state}}


def outcome_from(end: dict[str, Any]) -> ToolOutcome:
    """Read the end of a tool's span. Raises `LookupError` rather than give something else."""
    is_awaited = "awaited" in (end.get("outcome") or ())
    match end.get("outcome"):
        case {"flaw": flaw}:
            raise LookupError(flaw)
        case {"raised": {"module": module, "class": name} as state}:
            # A record may come from anywhere, so nothing is imported and no `__init__` is run.
            for kind in _subclasses(Exception):
                if (kind.__module__, kind.__qualname__) == (module, name):
                    return ToolOutcome(None, _rebuilt(kind, state), is_awaited)
            raise LookupError(f"it raised {module}.{name}, which the program has not imported")
        case {} if missing := missing_from(end.get("output")):
            raise LookupError(f"its result was {missing}")
        case {}:
            return ToolOutcome(end.get("output"), None, is_awaited)
    raise LookupError("only the result of a plain or async function under @run.tool is kept for it")


def _flaw(value: object) -> str | None:
    if not _is_plain(value, 0):
        return _NOT_PLAIN
    if (stored := clean_plain(snapshot(value))) == value:
        return None
    return "was masked" if MASK in as_text(stored) else "was cut, or has a number that JSON lacks"


def _is_plain(value: Any, depth: int) -> bool:
    if type(value) is str:
        return value.isascii() or value.encode("utf-8", "replace").decode() == value
    if type(value) not in (dict, list):
        return value is None or type(value) in (bool, int, float)
    if type(value) is dict and not all(type(key) is str for key in value):
        return False
    items = value.values() if type(value) is dict else value
    return depth < DEEPEST_NESTING - 4 and all(_is_plain(item, depth + 1) for item in items)


def _rebuilt(kind: Any, state: dict[str, Any]) -> Any:
    base = _builtin_base(kind)
    error = base.__new__(kind, *state["args"])
    base.__init__(error, *state["args"])
    vars(error).update(state["attributes"])
    return error


def _builtin_base(kind: type) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def _subclasses(kind: type[Exception]) -> Iterator[type]:
    yield kind
    for subclass in reversed(kind.__subclasses__()):
        yield from _subclasses(subclass)
