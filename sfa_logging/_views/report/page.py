"""Putting a template, its styles, its scripts and its data together in one document."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

import sfa_logging

COMPACT: dict[str, Any] = {"ensure_ascii": False, "separators": (",", ":")}
_ASSETS = {
    "session": ("session.css", "details.js", "ruler.js", "session.js"),
    "overview": ("overview.css", "chart.js", "overview.js"),
    "compare": ("compare.css", "compare.js"),
}


def render(name: str, page: dict[str, Any], *, is_live: bool = False) -> Iterator[str]:
    """Yield a page's HTML piece by piece. Only a live one may ask its server for anything."""
    assets = ("base.css", "base.js", *_ASSETS[name])
    style, script = (
        Markup("\n".join(_read(asset) for asset in assets if asset.endswith(suffix)))
        for suffix in (".css", ".js")
    )
    return _TEMPLATES.get_template(f"{name}.html").generate(
        page={key: value for key, value in page.items() if key != "details"},
        details=page.get("details"),
        is_live=is_live,
        style=style,
        script=script,
        version=sfa_logging.__version__,
    )


def _read(name: str) -> str:
    return (files("sfa_logging._views.report") / "templates" / name).read_text("utf-8")


def _digest(source: str) -> str:
    """Name our own style or script in the content security policy, which allows no other."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


_TEMPLATES = Environment(
    loader=FunctionLoader(_read),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["digest"] = _digest
_TEMPLATES.policies["json.dumps_kwargs"] = COMPACT
