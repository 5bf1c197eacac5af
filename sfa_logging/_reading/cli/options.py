"""Options that several commands share."""

from __future__ import annotations

import argparse

from sfa_logging._base import settings


def log_path(args: argparse.Namespace) -> str:
    """Return the log that `--file` names, or else the one that agents write to."""
    return settings.as_path(args.sfa_file) if args.sfa_file else settings.log_path()
