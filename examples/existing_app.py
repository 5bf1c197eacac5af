"""An app that already has its logging, with one handler added: a tool server on standard input.

Each request, such as ``{"tool": "size", "path": "README.rst"}``, gets a line of its own.
"""

import json
import logging
import sys
from pathlib import Path

import sfa_logging

logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
logging.getLogger().addHandler(sfa_logging.SFAExecutionHandler(agent="file-tools"))
log = logging.getLogger("server")

TOOLS = {
    "size": lambda path: Path(path).stat().st_size,
    "first_line": lambda path: Path(path).read_text(encoding="utf-8").partition("\n")[0],
}


def serve(request: dict[str, str]) -> object:
    with sfa_logging.invocation(input=request, meta={"tool": request["tool"]}) as call:
        result = TOOLS[request["tool"]](request["path"])
        call.set_output(result)
        return result


log.info("ready")
for line in sys.stdin:
    try:
        print(json.dumps({"result": serve(json.loads(line))}), flush=True)
    except (KeyError, OSError, ValueError) as error:
        log.warning("request failed: %r", error)
        print(json.dumps({"error": repr(error)}), flush=True)
