"""`sfa-log path`."""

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
        file = real_file(path)
        archives = readable_archives(file) if file else []
        places = {"archives": archives, "journals": journal_folder(path)}
        print_json({"path": path, "exists": os.path.exists(path), **places})
    elif is_terminal():
        print(printable(path))
    else:
        sys.stdout.buffer.write(os.fsencode(path) + b"\n")
    return 0
