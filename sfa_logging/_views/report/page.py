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

COMPACT_JSON: dict[str, Any] = {"ensure_ascii": False, "separators": (",", ":")}
# Each page's scripts are joined in this order, and share one scope.
_COMMON_SCRIPTS = ["dom.js", "base.js"]
_SCRIPTS = {
    "session": [
        "pool.js",
        "contents.js",
        "search.js",
        "details.js",
        "ruler.js",
        "timeline.js",
        "tokens.js",
        "files.js",
        "session.js",
    ],
    "overview": ["periods.js", "chart.js", "agents.js", "runs.js", "overview.js"],
    "compare": ["compare.js"],
    "trial": [],
}


def render(name: str, page: dict[str, Any], *, is_live: bool = False) -> Iterator[str]:
    """Yield a page's HTML piece by piece. Only a live one may ask its server for anything.

    `page` is the data for the scripts. Its `details` go into an element of their own, which the
    browser parses only when they are needed.
    """
    return _TEMPLATES.get_template(f"{name}.html").generate(
        page={key: value for key, value in page.items() if key != "details"},
        details=page.get("details"),
        is_live=is_live,
        style=_joined(["base.css", f"{name}.css"]),
        script=_joined(_COMMON_SCRIPTS + _SCRIPTS[name]),
        version=sfa_logging.__version__,
    )


def _joined(names: list[str]) -> Markup:
    return Markup("\n".join(_read(name) for name in names))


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
_TEMPLATES.policies["json.dumps_kwargs"] = COMPACT_JSON
