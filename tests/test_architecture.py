import ast
import graphlib
import inspect
import re

import pytest

import sfa_logging
import sfa_logging.testing
from sfa_logging._cli.main import COMMANDS
from tests.support.sandbox import ROOT

LAYERS = [
    "_base",
    "_masking",
    "_process",
    "_log",
    "_writing",
    "_json_format",
    "_llm",
    "_journal",
    "_files",
    "_scratch",
    "_printed",
    "_history",
    "_views",
    "_recording",
    "_program",
    "_run",
    "_adapter",
    "_invocations",
    "_budget",
    "_replay",
    "_trials",
    "_capture",
    "_layouts",
    "_start_recording",
    "_execution_handler",
    "_handlers",
    "_testing",
    "_cli",
]
RECORDING = {
    *("_process", "_recording", "_program", "_run", "_adapter", "_invocations"),
    *("_budget", "_replay", "_capture", "_start_recording", "_execution_handler", "_handlers"),
}
READERS = {"_log", "_llm", "_journal", "_files", "_history", "_views"}
PACKAGE = ROOT / "sfa_logging"
FILES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8")
    for path in PACKAGE.rglob("*.py")
}
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): (
        path.read_text(encoding="utf-8")
    )
    for path in [*PACKAGE.glob("_*/**/*.py"), *PACKAGE.glob("_[a-z]*.py")]
    if not path.name.startswith("_pytest")
}


def imports_of(source):
    """Yield our modules that a source names, also inside functions and for type checkers."""
    for node in ast.walk(ast.parse(source)):
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            whole = f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name
            name = whole.removeprefix("sfa_logging.")
            if whole.startswith("sfa_logging._") and not name.startswith("__"):
                yield name if name in SOURCES else name.rpartition(".")[0]


IMPORTS = {module: set(imports_of(source)) for module, source in SOURCES.items()}


def layer_of(module):
    return module.partition(".")[0]


def imports_where(is_wrong):
    pairs = ((module, other) for module in IMPORTS for other in IMPORTS[module])
    return sorted(pair for pair in pairs if is_wrong(*pair))


def test_a_layer_imports_only_from_those_above_it():
    assert set(map(layer_of, SOURCES)) == set(LAYERS)
    rank = {module: LAYERS.index(layer_of(module)) for module in SOURCES}
    assert imports_where(lambda module, other: rank[other] > rank[module]) == []


def test_no_imports_go_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(SOURCES)


def test_what_only_reads_imports_no_recording_or_capture():
    def is_wrong(module, other):
        return layer_of(module) in READERS and layer_of(other) in RECORDING

    assert imports_where(is_wrong) == []


def test_commands_that_only_read_load_no_recording_or_capture(sandbox):
    layouts = {f"SFA_LOGGING_{kind}DIR": kind for kind in ("RESULT", "SESSION", "CHECKPOINT")}
    sandbox.run("with run.llm('m', 'Hi'): pass", env=layouts)
    result = sandbox.run(
        """
        import sys
        from sfa_logging._cli.main import main
        for command in (
            "list", "tail", "tree", "stats", "path", "show", "du", "requests", "render last",
            "bundle last", "report last -o -", "prune --older-than 0s",
        ):
            assert main(command.split()) == 0
        print("\\n", *sys.modules)
        """,
        set_up="",
    )

    loaded = re.findall(r"sfa_logging\.(\w+)", result.stdout.splitlines()[-1])
    assert (result.returncode, "_layouts" in loaded) == (0, True), result.stderr
    assert RECORDING.intersection(loaded) == set()


def test_grep_and_list_load_neither_the_writer_of_the_log_nor_anything_slow(sandbox):
    code = "import sys, sfa_logging._cli.commands.grep, sfa_logging._cli.commands.list"
    loaded = sandbox.run(code + "; print(*sys.modules)", set_up="").stdout.split()

    assert "sfa_logging._journal.finder" in loaded
    assert {"sfa_logging._writing", "logging.handlers"}.intersection(loaded) == set()
    assert {"dataclasses", "inspect", "rich"}.intersection(loaded) == set()


def test_recording_loads_no_replay_tee_or_layout_that_it_does_not_use(sandbox):
    code = "import sys; print(*sys.modules)"
    loaded = sandbox.run(code, env={"SFA_LOGGING_SESSIONDIR": "sessions"}).stdout.split()

    parts = ("_layouts.sessions", "_layouts.results", "_layouts.checkpoints", "_printed.tee")
    used = [part for part in (*parts, "_replay.replay") if f"sfa_logging.{part}" in loaded]
    assert used == ["_layouts.sessions"]


def test_no_layout_knows_another():
    def layout_of(module):
        return re.findall(r"^_layouts\.(results|sessions|checkpoints)", module)

    def is_wrong(module, other):
        return layout_of(module) and layout_of(other) not in ([], layout_of(module))

    assert len({layout for module in SOURCES for layout in layout_of(module)}) == 3
    assert imports_where(is_wrong) == []


def test_wire_formats_need_no_http_library():
    library = (
        r"(?m)^\s*(import|from) (http|httpx|aiohttp|requests|urllib3|urllib\.request|socket)\b"
    )
    modules = [module for module in SOURCES if layer_of(module) in ("_llm", "_replay")]
    assert [module for module in modules if re.search(library, SOURCES[module])] == []


# What the standard library has for keeping state. A `ContextVar` holds a value for each task, not
# for the process, and must be created at the top of a module.
MUTABLE_TYPES = {
    *("Counter", "OrderedDict", "defaultdict", "deque", "count", "Queue", "SimpleQueue"),
    *("Condition", "Event", "Lock", "RLock", "Semaphore", "local"),
    *("WeakKeyDictionary", "WeakSet", "WeakValueDictionary"),
}
OUR_CLASSES = set(re.findall(r"(?m)^class (\w+)", "\n".join(SOURCES.values())))


def is_state(name, value, classes):
    """Tell whether a global is made to change. A name in capitals promises a constant."""
    if ast.unparse(value) in ("[]", "{}", "set()", "dict()", "list()", "bytearray()"):
        return True
    is_variable = not name.isupper() and not name.startswith("__")
    if isinstance(value, ast.Call):
        called = ast.unparse(value.func).rpartition(".")[2]
        return called in MUTABLE_TYPES or (is_variable and called in classes)
    containers = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
    return is_variable and isinstance(value, containers)


def top_level_statements(statements):
    """Yield the statements that run at import, also those under ``if`` and ``try``."""
    for statement in statements:
        yield statement
        if isinstance(statement, (ast.If, ast.Try)):
            yield from top_level_statements(statement.body + statement.orelse)


def state_in(source):
    """Return the globals of a module that hold state, or that a function assigns."""
    tree = ast.parse(source)
    classes = OUR_CLASSES | {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Global):
            names += node.names
    for statement in top_level_statements(tree.body):
        if isinstance(statement, ast.Assign):
            name = ast.unparse(statement.targets[0])
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            name = ast.unparse(statement.target)
        else:
            continue
        if is_state(name, statement.value, classes):
            names.append(name)
    return names


def test_process_wide_state_has_one_home():
    state = {}
    for path, source in FILES.items():
        names = state_in(source)
        if names:
            state[path] = names
    assert state == {"_base/runtime.py": ["_scopes"]}


@pytest.mark.parametrize(
    "source",
    [
        "_numbers = itertools.count()",
        "_LOCK = threading.Lock()",
        "_SEEN: set[str] = set()",
        "_main_run = Run()",
        "class _Reading(threading.local): ...\n_reading = _Reading()",
        "if sys.platform == 'linux':\n    _paths = ['/']",
        "def count():\n    global _total",
    ],
)
def test_the_search_for_state_finds(source):
    assert len(state_in(source)) == 1


def class_names_in(source):
    """Return a module's classes, without a leading underscore. Platforms may each define one."""
    nodes = ast.walk(ast.parse(source))
    return {node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef)}


def repeated_class_names(sources):
    homes = {}
    for path, source in sources.items():
        for name in class_names_in(source):
            homes.setdefault(name, []).append(path)
    return {name: paths for name, paths in homes.items() if len(paths) > 1}


def without_docstring(sources):
    return [path for path, source in sources.items() if not ast.get_docstring(ast.parse(source))]


def packages_with_classes(sources):
    packages = [path for path in sources if path.endswith("__init__.py")]
    return [path for path in packages if class_names_in(sources[path])]


def test_each_class_name_is_used_once():
    assert repeated_class_names(FILES) == {}


def test_every_module_has_a_docstring():
    assert without_docstring(FILES) == []


def test_no_init_file_defines_a_class():
    assert packages_with_classes(FILES) == []


def test_the_checks_of_names_and_docstrings_find_what_is_wrong():
    sources = {
        "a/__init__.py": '"""A folder."""\nif True:\n    class Span: ...',
        "a/b.py": "# A comment is no docstring.\ndef make():\n    class _Span: ...",
        "c/__init__.py": '"""A folder that is in order."""',
    }
    assert repeated_class_names(sources) == {"Span": ["a/__init__.py", "a/b.py"]}
    assert without_docstring(sources) == ["a/b.py"]
    assert packages_with_classes(sources) == ["a/__init__.py"]
    assert {"__init__.py", "testing.py", "_run/spans.py"} <= FILES.keys()


def test_fork_hooks_have_one_home():
    homes = [module for module, source in SOURCES.items() if "after_in_child=" in source]
    assert homes == ["_base.runtime"]


def public_names(owner):
    return sorted(name for name in vars(owner) if not name.startswith("_"))


def test_public_surface():
    """Each of these is a promise. Add to them with care, and never take one away."""
    assert " ".join(sorted(sfa_logging.__all__)) == (
        "Entry History Run RunCheckpoint SFACheckpointHandler SFAExecutionHandler SFAJsonFormatter "
        "SFAResultHandler SFASessionHandler SFA_CONFIG TRACE add_arguments configure current_run "
        "invocation"
    )
    assert sfa_logging.testing.__all__ == ["CapturedRuns", "capture_runs"]
    assert " ".join(sorted(COMMANDS)) == (
        "bisect bundle cost diff du export files grep label list pack path prune python render "
        "replay report requests resend restore run show stats tail tree trial view"
    )
    assert " ".join(public_names(sfa_logging.Run)) == (
        "artifact call_chain child_env depth edge fail llm log meta node process run_id session_id "
        "set_agent set_input set_output set_spec step suppress tool trace"
    )
    assert " ".join(inspect.signature(sfa_logging.SFAExecutionHandler).parameters) == (
        "filename mode maxBytes backupCount encoding delay errors agent version secrets "
        "secret_patterns lock_writes record exit_hooks signals export_env"
    )
    assert (
        " ".join(public_names(sfa_logging.History))
        == "find last load resolve_session skipped_lines tree"
    )


@pytest.mark.parametrize("name", [name for name in sfa_logging.__all__ if not name.isupper()])
def test_public_name_has_a_docstring_with_an_example(name):
    assert re.search(r"::\n|>>>", getattr(sfa_logging, name).__doc__)


@pytest.mark.parametrize("name", ["Run", "RunCheckpoint", "SFAExecutionHandler"])
def test_public_methods_have_docstrings_with_examples(name):
    owner = getattr(sfa_logging, name)
    for member_name in public_names(owner):
        member = vars(owner)[member_name]
        if callable(member) or isinstance(member, property):
            assert "Example::" in member.__doc__, member_name


def test_the_contributing_page_names_what_exists():
    page = (ROOT / "docs" / "contributing.rst").read_text(encoding="utf-8")
    assert re.findall(r"(?m)^``(_[a-z_]+)(?:/|\.py)``  ", page) == LAYERS

    paths = re.findall(r"``(\w+/[\w/.]*|_\w+\.py)``", page)
    missing = {path for path in paths if not ((PACKAGE / path).exists() or (ROOT / path).exists())}
    assert missing - {"__init__.py"} <= {
        "build/agents",
        "build/docs",
        "build/fuzz",
        "build/pythons",
    }  # CI and make create these.

    code = "\n".join(FILES.values())
    names = re.findall(r"``(_?[A-Z][A-Za-z_]+)``", page)
    assert [name for name in names if name not in code and not name.startswith("TEST_")] == []

    targets = re.search(r"\.PHONY: (.*)", (ROOT / "Makefile").read_text(encoding="utf-8"))[1]
    assert set(re.findall(r"``make ([\w-]+)``", page)) == set(targets.split())


def test_a_recorded_process_that_does_nothing_loads_nothing_slow(sandbox):
    code = "import sys; print(*sys.modules)"
    loaded = sandbox.run(code, env={"SFA_LOGGING_RECORD": "1"}).stdout.split()

    slow = {"portalocker", "pythonjsonlogger", "dataclasses", "inspect", "shutil", "tempfile"}
    slow |= {"sfa_logging._llm.formats", "sfa_logging._journal.finder"}
    assert "sfa_logging._journal.writer" in loaded
    assert slow.intersection(loaded) == set()
