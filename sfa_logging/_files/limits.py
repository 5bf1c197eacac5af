"""How much recording files may take. `docs/files.rst` states each of these.

A look is one inspection of the work folder during a run, such as before an LLM call.
"""

from __future__ import annotations

from sfa_logging._base.settings import MEGABYTE

LARGEST_FILE = 10 * MEGABYTE
MOST_FILES = 200_000
MOST_BYTES_PER_LOOK = 256 * MEGABYTE
MOST_BYTES_PER_RUN = 1024 * MEGABYTE
LONGEST_LOOK_SECONDS = 30
MOST_COMMIT_OBJECTS = 20_000  # for one look
MOST_COMMIT_BYTES = 64 * MEGABYTE
