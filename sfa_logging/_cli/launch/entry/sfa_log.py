"""The `sfa-log` command as a script, with which a launcher starts a replay's program.

``python -m sfa_logging`` would put the working folder on `sys.path`, where a project's own
`random.py`, say, would be imported in place of the standard library's.
"""

import sys

from sfa_logging._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
