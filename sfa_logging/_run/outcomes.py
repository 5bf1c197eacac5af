"""What a tool returned or raised, kept so that a replay can give back exactly that.

The end event of a tool's span has an `outcome`. If the result cannot be stored exactly, the
outcome has a `flaw` that says why, and a replay refuses rather than give something similar.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from sfa_logging._base.runtime import describe_error
from sfa_logging._base.text import as_text
from sfa_logging._journal.encoding import missing_from
from sfa_logging._masking.repeats import clean_plain
from sfa_logging._masking.text import MASK
from sfa_logging._masking.values import DEEPEST_NESTING, snapshot

_DEEPEST_PLAIN = DEEPEST_NESTING - 4  # The event puts a few levels around the value.
_NOT_PLAIN = "is not plain data (None, bool, numbers, str, list, and dict with str keys)"


class ToolOutcome(NamedTuple):
    """A recorded result or exception, to be given in place of running a tool."""

    value: Any = None
    error: Exception | None = None
    is_awaited: bool = False

    def give(self) -> Any:
        """Return the value or raise the error; for an async tool, return a coroutine that does."""
        if self.is_awaited:
            return self._give_later()
        return self._give_now()

    def _give_now(self) -> Any:
        if self.error:
            raise self.error
        return self.value

    async def _give_later(self) -> Any:
        return self._give_now()


def describe_result(value: object) -> dict[str, Any]:
    """Return the `outcome` of a tool that returned. The event's `output` is the value itself."""
    flaw = _why_not_storable(value)
    if flaw:
        return {"flaw": f"its result {flaw}"}
    return {}


def describe_exception(error: BaseException) -> dict[str, Any]:
    """Return the `outcome` of a tool that raised."""
    kind = type(error)
    arguments = _builtin_base(kind).__reduce__(error)[1]
    state = {"args": list(arguments), "attributes": vars(error)}
    flaw = _why_not_storable(state) or _why_not_rebuildable(error, state)
    if flaw:
        return {"flaw": f"the {kind.__name__} that it raised {flaw}"}
    return {"raised": {"module": kind.__module__, "class": kind.__qualname__, **state}}


def outcome_from(end: dict[str, Any]) -> ToolOutcome:
    """Return the result or exception that a tool's `span.end` event has recorded.

    Raises `LookupError`, with the reason, if it cannot be given back exactly.
    """
    is_awaited = "awaited" in (end.get("outcome") or ())
    match end.get("outcome"):
        case {"flaw": flaw}:
            raise LookupError(flaw)
        case {"raised": {"module": module, "class": name} as state}:
            error = _rebuild_exception(_find_exception_class(module, name), state)
            return ToolOutcome(error=error, is_awaited=is_awaited)
        case {}:  # any other outcome: the tool returned
            missing = missing_from(end.get("output"))
            if missing:
                raise LookupError(f"its result was {missing}")
            return ToolOutcome(value=end.get("output"), is_awaited=is_awaited)
    if MASK in as_text([end.get("output"), end.get("error")]):  # by a secret that was learnt late
        raise LookupError("its result was masked")
    raise LookupError("only the result of a plain or async function under @run.tool is kept for it")


def _why_not_storable(value: object) -> str | None:
    """Say why the journal would not give back an equal value; None if it would."""
    if not _is_plain(value, 0):
        return _NOT_PLAIN
    stored = clean_plain(snapshot(value))
    if stored == value:
        return None
    if MASK in as_text(stored):
        return "was masked"
    return "was cut, or has a number that JSON lacks"


def _why_not_rebuildable(error: BaseException, state: dict[str, Any]) -> str | None:
    if not isinstance(error, Exception):
        return "is no Exception"
    rebuilt = _rebuild_exception(type(error), state)
    if describe_error(rebuilt) != describe_error(error):
        return "cannot be made again from its arguments"
    return None


def _is_plain(value: Any, depth: int) -> bool:
    """Tell whether a value has only JSON's own types, and no subclass of them."""
    if type(value) is str:  # A lone surrogate does not survive UTF-8.
        return value.isascii() or value.encode("utf-8", "replace").decode() == value
    if type(value) is list:
        items = value
    elif type(value) is dict:
        if not all(type(key) is str for key in value):
            return False
        items = list(value.values())
    else:
        return value is None or type(value) in (bool, int, float)
    return depth < _DEEPEST_PLAIN and all(_is_plain(item, depth + 1) for item in items)


def _find_exception_class(module: str, name: str) -> type:
    """Return a loaded exception class by its module and name. Raises `LookupError`.

    A record may come from anywhere, so nothing is imported.
    """
    for kind in _subclasses(Exception):
        if kind.__module__ == module and kind.__qualname__ == name:
            return kind
    raise LookupError(f"it raised {module}.{name}, which the program has not imported")


def _rebuild_exception(kind: Any, state: dict[str, Any]) -> Any:
    """Make an exception from its arguments and attributes, without running its own `__init__`."""
    base = _builtin_base(kind)
    error = base.__new__(kind, *state["args"])
    base.__init__(error, *state["args"])
    vars(error).update(state["attributes"])
    return error


def _builtin_base(kind: type) -> Any:
    """Return the nearest built-in class that `kind` derives from."""
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def _subclasses(kind: type[Exception]) -> Iterator[type]:
    """Yield a class and all of its subclasses, the most recently defined first."""
    yield kind
    for subclass in reversed(kind.__subclasses__()):
        yield from _subclasses(subclass)
