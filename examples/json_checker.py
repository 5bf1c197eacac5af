"""Checks that a file is JSON. It says nothing to the log, yet its line tells why it failed."""

import json
import logging.config
import sys
from pathlib import Path

import sfa_logging

logging.config.dictConfig(sfa_logging.SFA_CONFIG)

json.loads(Path(sys.argv[1]).read_bytes())
print("valid")
