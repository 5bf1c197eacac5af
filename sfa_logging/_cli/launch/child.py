"""Standing between a program and its parent, so that neither notices. Each system has its way."""

import sys

if sys.platform == "win32":
    from sfa_logging._cli.launch.windows_child import WindowsSupervisor as Supervisor
    from sfa_logging._cli.launch.windows_child import pass_on
else:
    from sfa_logging._cli.launch.posix_child import PosixSupervisor as Supervisor
    from sfa_logging._cli.launch.posix_child import pass_on

__all__ = ["Supervisor", "pass_on"]
