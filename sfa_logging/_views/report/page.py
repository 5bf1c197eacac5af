"""Putting a template, its styles and its scripts together in one file."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

import sfa_logging
from sfa_logging._base.clock import format_duration

_ASSETS = {
    "session": ("base.css", "session.css", "base.js", "details.js", "ruler.js", "session.js"),
    "overview": ("base.css", "overview.css", "base.js", "chart.js", "overview.js"),
}


def render(name: str, page: dict[str, Any]) -> Iterator[str]:
    """Yield the HTML of the `session` or the `overview` page, piece by piece."""
    environment = Environment(
        loader=FunctionLoader(_read),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(digest=_digest, duration=format_duration, number=_number)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    style, script = (
        Markup("\n".join(_read(asset) for asset in _ASSETS[name] if asset.endswith(suffix)))
        for suffix in (".css", ".js")
    )
    template = environment.get_template(f"{name}.html")
    return template.generate(page=page, style=style, script=script, version=sfa_logging.__version__)


def _read(name: str) -> str:
    return (files("sfa_logging._views.report") / "templates" / name).read_text("utf-8")


def _digest(source: str) -> str:
    """Name our own style or script in the content security policy, which allows no other."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _number(count: int | None) -> str:
    return "unknown" if count is None else f"{count:,}"
