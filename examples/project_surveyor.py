"""A parent agent: has a subagent measure each folder, and names the largest.

A plain `subprocess.run` is enough for the subagents' lines to share this run's session.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import sfa_logging

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folders", nargs="+")
sfa_logging.add_arguments(parser)
args = parser.parse_args()
sfa_logging.configure(args, agent="project-surveyor", version="1.0.0")
run = sfa_logging.current_run()

lines = {}
for folder in args.folders:
    command = [sys.executable, str(Path(__file__).with_name("line_counter.py")), folder]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        run.warning("skipping %s: %s", folder, result.stderr.strip())
    else:
        lines[folder] = json.loads(result.stdout)["lines"]
if not lines:
    sys.exit("nothing could be measured")

largest = max(lines, key=lambda folder: lines[folder])
answer = f"{largest} is the largest, with {lines[largest]} of {sum(lines.values())} lines"
run.set_output(answer)
print(answer)
