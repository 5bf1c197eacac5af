"""``python -m sfa_logging`` is the `sfa-log` command."""

import sys

from sfa_logging._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
