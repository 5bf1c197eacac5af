"""All that touches the interpreter: exit, signals, forks, imports and the standard streams.

Every change to something that is not ours goes through `Patches`.
"""

from __future__ import annotations

import functools

from sfa_logging._base.process_wide import current_home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, MutableMapping
    from typing import Any


class Patches:
    """Changes that are taken back together, by `undo` or by a reset. True while there are any.

    What somebody else has changed again since is left as they made it.
    """

    def __init__(self) -> None:
        self._home = current_home()
        self._undo: list[Callable[[], object]] = []

    def __bool__(self) -> bool:
        return bool(self._undo)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)
        self._home.on_reset[self.undo] = None

    def undo(self) -> None:
        self._home.on_reset.pop(self.undo, None)
        while self._undo:
            self._undo.pop()()

    def set_item(self, mapping: MutableMapping[str, Any], key: str, value: object) -> None:
        """Set a key, or remove it if the value is None."""

        def put(value: object) -> None:
            if value is None:
                mapping.pop(key, None)
            else:
                mapping[key] = value

        self._change(lambda: mapping.get(key), put, value)

    def set_attribute(self, owner: object, name: str, value: object) -> None:
        def put(value: object) -> None:
            if value is None:  # It was inherited.
                delattr(owner, name)
            else:
                setattr(owner, name, value)

        self._change(lambda: vars(owner).get(name), put, value)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Turn each call of a function or method into ``wrapper(original, *args, **kwargs)``.

        If another library wraps ours in turn, `undo` leaves it in the chain, doing nothing.
        """
        original, is_on = getattr(owner, name), [True]

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if is_on and self._home is current_home():
                return wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        self.set_attribute(owner, name, patched)
        self.on_undo(is_on.clear)

    def _change(
        self, get: Callable[[], object], put: Callable[[object], None], value: object
    ) -> None:
        before = get()

        def restore() -> None:
            if get() == value:
                put(before)

        if before != value:
            put(value)
            self.on_undo(restore)
