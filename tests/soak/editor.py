"""A coding agent for the soak run: ``editor.py TICKET``. After each answer, it edits its folder."""

import os
import subprocess
import sys
from pathlib import Path

from asking import KEY, ask
from edits import EDITS, commit

import sfa_logging

(ticket,) = sys.argv[1:]
sfa_logging.configure(agent="editor")
if "SFA_SCRATCH_ROOT" in os.environ:  # It stands for a server that a tool leaves running.
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.Popen(["sleep", "7200"], start_new_session=True, **streams)
messages = []
for turn, edit in enumerate(EDITS):
    ask(messages, ticket, turn)
    edit(Path(), ticket, KEY)
    if turn == 2:
        commit()
