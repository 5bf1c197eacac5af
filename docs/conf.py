"""Builds the manual as a Sphinx site. `make docs` runs it, with the repository as the source.

The pages are plain reStructuredText, so that they can be read in the repository too. This file adds
what only the site has: the sidebar, the two references, and links that lead to HTML files.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from docutils import nodes
from sphinx.util import logging

import sfa_logging
import sfa_logging.testing
from sfa_logging._cli.main import COMMANDS_BY_JOB

project = "sfa-logging"
release = sfa_logging.__version__
root_doc = "README"
include_patterns = ["README.rst", "docs/*.rst"]
# Sphinx follows links while it looks for pages, and the folder of Wine in build has one to /.
exclude_patterns = ["build", ".venv"]
extensions = ["sphinx.ext.autodoc"]
default_role = "py:obj"  # Docstrings put the names of classes and functions in single backticks.
highlight_language = "text"
smartquotes = False  # It would turn the two hyphens of a flag into a dash.
suppress_warnings = ["misc.highlighting_failure"]  # Pygments does not know the SQL of DuckDB.
autodoc_member_order = "bysource"
html_theme = "furo"
html_show_copyright = False
html_copy_source = False

logger = logging.getLogger(__name__)


def sidebar(readme):
    """Return a toctree for each row of the README's table of pages."""
    table = readme.partition("\nManual\n------\n")[2]
    text = ""
    for row in re.split(r"\n(?=\w)", table):
        pages = re.findall(r"<(docs/[\w-]+)\.rst>", row)
        if pages:
            caption = row.partition("  ")[0]
            text += f"\n.. toctree::\n   :hidden:\n   :caption: {caption}\n\n"
            text += textwrap.indent("\n".join(pages), "   ") + "\n"
    return text


def heading(title, underline):
    return f"\n{title}\n{underline * len(title)}\n\n"


def api_reference():
    """Return the autodoc directives for every public name."""
    text = ""
    for module in (sfa_logging, sfa_logging.testing):
        text += heading(module.__name__, "-")
        text += f".. module:: {module.__name__}\n\n"
        for name in module.__all__:
            value = getattr(module, name)
            if isinstance(value, type):
                text += f".. autoclass:: {name}\n   :members:\n\n"
            elif callable(value):
                text += f".. autofunction:: {name}\n\n"
            else:
                text += f".. data:: {name}\n\n   .. code:: python\n\n      {value!r}\n\n"
    return text


def command_reference():
    """Return what ``--help`` prints for each command."""
    text = ""
    for job, commands in COMMANDS_BY_JOB.items():
        text += heading(job, "-")
        for name in commands:
            help_text = subprocess.check_output(
                [sys.executable, "-m", "sfa_logging", name, "--help"],
                env={**os.environ, "COLUMNS": "88", "NO_COLOR": "1"},
                text=True,
            )
            text += heading(f"sfa-log {name}", "~")
            text += "::\n\n" + textwrap.indent(help_text, "    ")
    return text


def add_generated_text(app, page, source):
    if page == root_doc:
        source[0] += sidebar(source[0])
    elif page == "docs/api":
        source[0] += api_reference()
    elif page == "docs/commands":
        source[0] += command_reference()


def adapt_links(app, doctree):
    """Lead each link to a page to its HTML file, and copy other linked files into the site."""
    folder = Path(app.env.docname).parent
    for link in doctree.findall(nodes.reference):
        file, mark, section = link.get("refuri", "").partition("#")
        if not file or "://" in file:
            continue
        source = app.srcdir / folder / file
        if not source.is_file():
            logger.warning("the link to %s leads to no file", file, location=link)
        elif source.suffix == ".rst":
            link["refuri"] = file.removesuffix(".rst") + ".html" + mark + section
        else:
            # As text, a browser shows the file instead of saving it.
            link["refuri"] = file + ".txt"
            copy = Path(os.path.normpath(app.outdir / folder / link["refuri"]))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)


def write_index(app, error):
    if error is None:
        shutil.copyfile(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_generated_text)
    app.connect("doctree-read", adapt_links)
    app.connect("build-finished", write_index)
