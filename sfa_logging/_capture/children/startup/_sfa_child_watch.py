"""Runs in each Python that a recorded process starts, which may lack our package.

Most of them never call a model, so this imports nothing. It waits until an HTTP client begins a
request, and only then loads `children.joining`.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# For each client's module, a class that it builds before it sends a request.
_BUILT_FOR_A_REQUEST = {
    "http.client": "HTTPConnection",
    "urllib3.connectionpool": "HTTPConnectionPool",
    "httpx": "Request",
    "httpx2": "Request",
    "aiohttp": "ClientRequest",
    "websockets.client": "ClientProtocol",
}
_JOINING = "sfa_logging._capture.children.joining"


class SendingWatch:
    """Notices that the program is about to send. As a finder, it sees which clients are loaded."""

    def __init__(self) -> None:
        self._inherited_environment = dict(os.environ)
        self._searched_for: set[str] = set()
        self._lacks_package = False

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in _BUILT_FOR_A_REQUEST:
            if name in sys.modules:  # A `.pth` file may have imported it.
                self.watch_client(sys.modules[name])
        # These must also stop the clients that we do not know.
        if os.environ.get("SFA_REPLAY") or os.environ.get("SFA_BUDGET"):
            sys.addaudithook(self._audit)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _BUILT_FOR_A_REQUEST or name in self._searched_for or name in sys.modules:
            return None
        from importlib.util import find_spec

        self._searched_for.add(name)  # The search comes to this finder again.
        try:
            spec = find_spec(name)
        finally:
            self._searched_for.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _WatchingLoader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def watch_client(self, module: "Any") -> None:
        """Patch a client's module, so that building a request first joins the recording."""
        from functools import wraps

        built = getattr(module, _BUILT_FOR_A_REQUEST.get(module.__name__, ""), None)
        if not isinstance(built, type):  # The project has a module of that name.
            return
        original = vars(built).get("__init__")
        if original is None:
            return

        @wraps(original)
        def initialize(*args: "Any", **options: "Any") -> None:
            self._join("before_request")
            original(*args, **options)

        built.__init__ = initialize  # type: ignore[misc]

    def _audit(self, event: str, details: object) -> None:
        if event == "socket.connect":
            self._join("before_connection")

    def _join(self, step: str) -> None:
        """Call the method of `Joining` named `step`. Without our package, arrange a warning."""
        if self._lacks_package:
            return
        try:
            joining = __import__(_JOINING, fromlist=["Joining"])
        except ImportError:
            self._lacks_package = True
            self._warn_of_later_calls()
        except Exception as error:  # for example, no descriptor is free
            sys.stderr.write(f"[sfa] warning: cannot record this request: {error}\n")
        else:
            getattr(joining.Joining.get(), step)(self._inherited_environment)

    def _warn_of_later_calls(self) -> None:
        import runpy
        from contextlib import suppress

        here = os.path.dirname(__file__)
        package_folder = os.path.normpath(os.path.join(here, "..", "..", ".."))
        with suppress(Exception):  # The program's request must go on.
            module = runpy.run_path(os.path.join(here, "_sfa_no_package.py"))
            warning = module["UnseenCallWarning"](package_folder, self._inherited_environment)
            sys.addaudithook(warning.audit)


class _WatchingLoader:
    """Stands in for a client's loader until its module runs."""

    def __init__(self, real: "Any", watch: SendingWatch) -> None:
        self._real = real
        self._watch = watch

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._real, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = self._real
        module.__spec__.loader = self._real
        self._real.exec_module(module)
        self._watch.watch_client(module)


def _restore_base_urls() -> None:
    """Undo a replay's redirection, which is meant for programs that we cannot reach."""
    if "SFA_REPLAY_BASE_URLS" not in os.environ:
        return
    import json
    from importlib.util import find_spec

    if not find_spec("sfa_logging"):
        return
    for name, url in json.loads(os.environ.pop("SFA_REPLAY_BASE_URLS")).items():
        if url is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = url


def begin() -> None:
    _restore_base_urls()
    SendingWatch().start()


def _begin_worker(callers_variables: "dict[str, str]") -> None:
    """Catch up with the process that starts a worker; `children.passing` runs this file there."""
    ours = {name: value for name, value in os.environ.items() if name.startswith("SFA_")}
    for name in ours.keys() - callers_variables.keys():
        del os.environ[name]
    os.environ.update(callers_variables)
    SendingWatch().start()  # If one is there already, it finds nothing left to do.


if __name__ == "sfa_worker":
    _begin_worker(globals()["CALLERS_VARIABLES"])
