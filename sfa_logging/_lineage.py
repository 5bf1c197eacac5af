"""Where a run comes from: its program, its callers, and the variables that pass them on.

The call chain is the names of the agents that led to a run. The wrapper is `sfa-log run`, which
logs a command from outside.
"""

from __future__ import annotations

import _thread
import os
import sys
import threading

from sfa_logging._base import WRAPPER_PREFIX
from sfa_logging._ending import can_handle_signals

SESSION = "SFA_SESSION_ID"
DEPTH = "SFA_DEPTH"
CHAIN = "SFA_CALL_CHAIN"
PARENT_RUN = "SFA_PARENT_RUN_ID"
PARENT_SPAN = "SFA_PARENT_SPAN_ID"
WRAPPER = "SFA_WRAPPER"  # the process id of `sfa-log run`, and the scripts in its command


def program_name() -> str | None:
    """Return the script's name without its extension or the `-m` module; None under `-c`."""
    script = ""
    if sys.argv:
        script = sys.argv[0]
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    module = getattr(spec, "name", "__main__")
    if script == "-m" and len(sys.orig_argv) >= len(sys.argv):
        # Its package is still being imported, so only the command line names it.
        module = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    if module not in ("__main__", "__mp_main__"):
        return module.removesuffix(".__main__")
    if script in ("", "-", "-c", "-m"):
        return None
    folder, name = os.path.split(os.path.normpath(script))
    name = os.path.splitext(name)[0]
    if name == "__main__":
        return os.path.basename(folder) or None
    return name


def command_name(command: list[str]) -> str:
    """Return a command's program without its folder or extension."""
    return os.path.splitext(os.path.basename(command[0]))[0]


def program_version() -> str:
    """Return ``__version__`` of the main module, or "unknown"."""
    version = getattr(sys.modules.get("__main__"), "__dict__", {}).get("__version__")
    if version is not None and isinstance(version, (str, int, float)):
        return str(version)
    return "unknown"


def is_subinterpreter() -> bool:
    is_main = getattr(_thread, "_is_main_interpreter", None)  # new in Python 3.12
    if is_main:
        return not is_main()
    return threading.current_thread() is threading.main_thread() and not can_handle_signals()


def is_worker() -> bool:
    """Tell whether `multiprocessing`, or another interpreter, started this as part of its run."""
    if CHAIN in os.environ and is_subinterpreter():
        return True
    process = sys.modules.get("multiprocessing.process")
    if process is None:
        return False
    # A spawned worker imports the main module again before it learns of its parent.
    is_starting = getattr(process.current_process(), "_inheriting", False)
    is_fork_server = any(
        "from multiprocessing.forkserver import main" in argument for argument in sys.orig_argv
    )
    return is_starting or is_fork_server or process.parent_process() is not None


class Lineage:
    """Where a run comes from. `callers` is the inherited call chain, without the run itself.

    `sfa-log run` must not show in what the SDKs check, or the agent inside it would find its own
    name and stop for a loop, or reach its limit of depth sooner. So its name travels with a prefix,
    and is not counted in the variable for the depth.
    """

    is_wrapper = False
    is_wrapped_program = False  # It is the command of `sfa-log run`, and so the same run.

    def __init__(
        self,
        session_id: str,
        depth: int,
        callers: list[str],
        parent_run_id: str | None,
        parent_span_id: str | None,
    ) -> None:
        self.session_id = session_id
        self.depth = depth
        self.callers = callers
        self.parent_run_id = parent_run_id
        self.parent_span_id = parent_span_id

    @classmethod
    def from_environment(cls) -> Lineage:
        """Read what the parent has passed on. Without a parent, a new session begins."""
        names = [name.strip() for name in os.environ.get(CHAIN, "").split(",")]
        callers = [name for name in names if name]
        depth = 0
        given_depth = os.environ.get(DEPTH, "").strip()
        if given_depth.isdecimal() and len(given_depth) < 10:
            depth = int(given_depth)
        lineage = cls(
            session_id=os.environ.get(SESSION) or _new_uuid4(),
            depth=depth + _count_wrappers(callers),
            callers=callers,
            parent_run_id=os.environ.get(PARENT_RUN) or None,
            parent_span_id=os.environ.get(PARENT_SPAN) or None,
        )
        if callers and callers[-1].startswith(WRAPPER_PREFIX):
            wrapper_pid, *scripts = os.environ.get(WRAPPER, "").split("/")
            # A launcher such as `uv run` may stand between the two processes.
            is_named = program_name() in scripts
            lineage.is_wrapped_program = is_named or wrapper_pid == str(os.getppid())
        return lineage

    def chain_to(self, agent: str) -> list[str]:
        """Return the ``callChain`` of the line: the callers' names, and then the agent's."""
        chain = []
        for name in self.callers:
            chain.append(name.removeprefix(WRAPPER_PREFIX))
        chain.append(_name_in_chain(agent))
        return chain

    def variables_for_child(
        self, agent: str, run_id: str | None, span_id: str | None
    ) -> dict[str, str | None]:
        """Return the variables that a subagent gets; None for those that it must not inherit."""
        own_name = _name_in_chain(agent)
        if self.is_wrapper:
            own_name = WRAPPER_PREFIX + own_name
        chain = [*self.callers, own_name]
        variables = {
            SESSION: self.session_id,
            DEPTH: str(self.depth + 1 - _count_wrappers(chain)),
            CHAIN: ",".join(chain).encode("utf-8", "replace").decode(),
            PARENT_RUN: run_id,
            PARENT_SPAN: span_id,
        }
        if self.is_wrapper:
            variables[WRAPPER] = "/".join([str(os.getpid()), *_scripts_in(sys.argv)])
        return variables


def _scripts_in(command: list[str]) -> list[str]:
    """Return what `program_name` would call a command's program, scripts and modules."""
    names = []
    for index, word in enumerate(command):
        name = os.path.basename(word)
        if index == 0 or name.endswith(".py"):
            names.append(command_name([name]))
        elif command[index - 1] == "-m":
            names.append(name)
    return names


def _name_in_chain(agent: str) -> str:
    """Return an agent's name without commas or NULs.

    The chain travels as one comma-separated environment variable.
    """
    return agent.replace(",", "_").replace("\0", "_")


def _count_wrappers(chain: list[str]) -> int:
    return len([name for name in chain if name.startswith(WRAPPER_PREFIX)])


def _new_uuid4() -> str:
    """Return a random UUID without importing `uuid`, which is slower than logging a whole run."""
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
