"""`sfa-log path`: where the log, its archives and the journals are."""

from __future__ import annotations

import argparse
import os
import sys

from sfa_logging._base.printable import printable
from sfa_logging._cli import log_path
from sfa_logging._cli.terminal import is_terminal, print_json
from sfa_logging._journal.file import journal_folder
from sfa_logging._log.archives import readable_archives
from sfa_logging._log.search import real_file

EXAMPLES = """\
examples:
  rg '"exitCode":[^0]' "$(sfa-log path)"
  sfa-log path --json | jq -r '.archives[]'"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has no options of its own."""


def run(args: argparse.Namespace) -> int:
    path = log_path(args)
    if args.json:
        print_json(
            {
                "path": path,
                "exists": os.path.exists(path),
                "archives": _archives_of(path),
                "journals": journal_folder(path),
            }
        )
    elif is_terminal():
        print(printable(path))
    else:
        sys.stdout.buffer.write(os.fsencode(path) + b"\n")
    return 0


def _archives_of(path: str) -> list[str]:
    file = real_file(path)
    if file is None:  # A pipe or a device is never rotated.
        return []
    return readable_archives(file)
