"""Replacing a whole file so that no reader ever sees half of it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from sfa_logging._base.files import open_private


@contextmanager
def replacing(path: str, mode: str = "w") -> Iterator[IO[Any]]:
    """Yield a file (``w`` or ``wb``) that takes the place of `path` if the block succeeds."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.tmp")
    options: dict[str, Any] = {}
    if "b" not in mode:
        options = {"encoding": "utf-8", "errors": "replace", "newline": ""}
    try:
        with open(draft, mode, opener=open_private, **options) as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def is_draft(name: str) -> bool:
    """Tell whether a file is one that `replacing` was writing when its process was killed."""
    return bool(re.fullmatch(r"\..+\.[0-9a-f]{8}\.tmp", name))


def write_json(path: str, document: object) -> None:
    """Write indented JSON.

    A function in the document is called for its value when its turn comes, so that large values
    are in memory one at a time.
    """
    with replacing(path) as file:
        json.dump(document, file, ensure_ascii=False, indent=2, default=lambda load: load())
        file.write("\n")
