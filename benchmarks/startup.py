"""What the handler adds to a whole short process."""

from __future__ import annotations

import os
import sysconfig
import venv
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import sfa_logging
from benchmarks.measure import Figure, environment, medians, seconds_of
from sfa_logging._masking.text import has_hint

ROUNDS = 300
ROUNDS_OF_PEERS = 30
BOUND = 1.15
API_KEY = {"OPENAI_API_KEY": "sk-proj-a8Fk2LmQ9xZt4VbN7cRw1YhJ"}  # made up
OURS = "sfa-logging"
OURS_WITH_KEY = "sfa-logging, with an API key in the environment"
BARE = "bare logging.config and json"
PROGRAMS = {
    BARE: """
import json, logging.config
with open("bare.jsonl", "a") as log:
    log.write(json.dumps({"input": "review main.py", "output": "2 findings", "files": 3}) + "\\n")
""",
    OURS: """
import logging.config
import sfa_logging
logging.config.dictConfig(sfa_logging.SFA_CONFIG)
run = sfa_logging.current_run()
run.set_input("review main.py")
run.set_output("2 findings")
run.meta["files"] = 3
""",
    "stdlib with python-json-logger": """
import logging.config, logging.handlers
from pythonjsonlogger.json import JsonFormatter
handler = logging.handlers.RotatingFileHandler("stdlib.jsonl", maxBytes=2**25, backupCount=5)
handler.setFormatter(JsonFormatter())
logging.root.addHandler(handler)
logging.warning("run", extra={"input": "review main.py", "output": "2 findings", "files": 3})
""",
    "concurrent-log-handler": """
import json, logging.config
from concurrent_log_handler import ConcurrentRotatingFileHandler
logging.root.addHandler(ConcurrentRotatingFileHandler("clh.jsonl", maxBytes=2**25, backupCount=5))
logging.warning(json.dumps({"input": "review main.py", "output": "2 findings", "files": 3}))
""",
    "loguru": """
from loguru import logger
logger.remove()
logger.add("loguru.jsonl", serialize=True, rotation="50 MB")
logger.info("run", input="review main.py", output="2 findings", files=3)
""",
}


def plain_python(folder: Path) -> Path:
    """Return a Python without the import hook of an editable install, which pads the baseline."""
    venv.create(folder / "venv", symlinks=os.name != "nt")
    places = {"base": folder / "venv", "platbase": folder / "venv"}
    packages = [str(Path(sfa_logging.__file__).parents[1]), sysconfig.get_path("purelib")]
    Path(sysconfig.get_path("purelib", vars=places), "ours.pth").write_text("\n".join(packages))
    return Path(sysconfig.get_path("scripts", vars=places), "python")


def figures(folder: Path) -> Iterator[Figure]:
    python = plain_python(folder)
    # The figures must not depend on the secrets of whoever runs this.
    env = {name: value for name, value in environment(folder).items() if not has_hint(name)}
    contestants = {}
    for number, (name, code) in enumerate(PROGRAMS.items()):
        script = folder / f"program{number}.py"
        script.write_text(code)
        contestants[name] = partial(seconds_of, [python, script], env, folder)
        if name == OURS:
            contestants[OURS_WITH_KEY] = partial(
                seconds_of, [python, script], env | API_KEY, folder
            )

    ours = [OURS, OURS_WITH_KEY]
    peers = [name for name in contestants if name not in (BARE, *ours)]
    for names, rounds, bound in ((ours, ROUNDS, BOUND), (peers, ROUNDS_OF_PEERS, None)):
        seconds = medians({name: contestants[name] for name in (BARE, *names)}, rounds)
        bare = seconds.pop(BARE)
        for name, taken in seconds.items():
            yield Figure(f"whole process, {name}", taken * 1000, bare * 1000, "ms", BARE, bound)
