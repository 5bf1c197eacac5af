"""Finding a program's own code in the work folder: its script, and the modules that it imports.

The code is read, and never run. Python's imports are followed, and JavaScript's relative ones.
"""

from __future__ import annotations

import ast
import os
import re
import shlex
import shutil
import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property

from sfa_logging._base.scratch_place import is_inside
from sfa_logging._base.settings import MEGABYTE
from sfa_logging._scratch.listing import FolderListing

_LARGEST_SOURCE = 2 * MEGABYTE
# Words of a command line that run the program which a later word names.
_STARTS_ANOTHER = re.compile(
    r"(python|pypy)[\d.]*|node(js)?|deno|bun|tsx|ts-node|npx|(ba|da|z)?sh|ruby|perl|go"
    r"|uv|poetry|pipenv|run|exec|env|timeout|nice|\d+|\w+=.*|pdb|cProfile|coverage|debugpy"
)
_JAVASCRIPT_IMPORT = re.compile(r"""\b(?:from|import|require)\s*\(?\s*["'](\.\.?/[^"']*)["']""")
_JAVASCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
_IMPORTS_BY_NAME = re.compile(rb"import_module|__import__|iter_modules|walk_packages")
_INSTALLED = re.compile(r"/(site-packages|dist-packages|node_modules)/")


class OwnCodeFinder:
    """Collects the source files that some command lines would run, as they are today."""

    def __init__(self, listing: FolderListing) -> None:
        self._folder = listing.root
        self._seen: set[str] = set()
        self._waiting: list[str] = []
        self._roots: list[str] = []  # stands for `sys.path`
        self._may_guess_roots = False
        self._listing = listing

    @cached_property
    def _python_files(self) -> list[str]:
        """The folder's own modules, by their paths within it."""
        paths = [path for path in self._listing.files if path.endswith(".py")]
        return [path for path in paths if not _INSTALLED.search("/" + path)]

    @cached_property
    def _roots_by_name(self) -> dict[str, set[str]]:
        """The folders, by their paths within ours, that hold a module or package of each name."""
        roots: dict[str, set[str]] = {}
        for path in self._python_files:
            module = path.removesuffix(".py").removesuffix("/__init__")
            root, _, name = module.rpartition("/")
            roots.setdefault(name, set()).add(root)
        return roots

    def paths(self) -> list[str]:
        """Return the files that were found inside the folder."""
        return sorted(path for path in self._seen if is_inside(path, self._folder))

    def add_command(self, words: list[str], working_folder: str) -> None:
        """Add the program of a command line. Its arguments, which may name files too, are not."""
        search_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        self._roots = [os.path.join(working_folder, path) for path in search_path if path]
        self._may_guess_roots = True
        for position, word in enumerate(words):
            previous = words[position - 1] if position else ""
            if previous == "-c" and "pdb" not in words[:position]:
                self._add_inline_code(word, words[0], working_folder)
                break
            is_starter = _STARTS_ANOTHER.fullmatch(os.path.basename(word).removesuffix(".exe"))
            if is_starter or word.startswith("-") or previous in ("-c", "-X", "-W"):
                continue
            if previous == "-m":
                self._roots.insert(0, working_folder)
                self._add_module(f"{word}.__main__")
            else:
                self._add_script(word, working_folder)
            break
        while self._waiting:
            self._follow_imports(self._waiting.pop())

    def _add_inline_code(self, code: str, program: str, working_folder: str) -> None:
        if not program.endswith("sh"):
            self._roots.insert(0, working_folder)
            self._follow_python_imports(os.fsencode(code), working_folder)
            return
        for command in re.split(r"[;&|\n]+", code):
            try:
                self.add_command(shlex.split(command), working_folder)
            except ValueError:  # The split went through quotes.
                continue

    def _add_script(self, word: str, working_folder: str) -> None:
        path = os.path.join(working_folder, word)
        if not os.path.exists(path):
            path = shutil.which(word) or path
        path = os.path.realpath(path)
        if os.path.isdir(path):
            path = os.path.join(path, "__main__.py")
        self._roots.insert(0, os.path.dirname(path))
        # An agent from elsewhere may import a library that happens to be the folder's project.
        is_installed_command = os.path.basename(os.path.dirname(path)) in ("bin", "Scripts")
        self._may_guess_roots = is_installed_command or is_inside(path, self._folder)
        self._add_file(path)

    def _add_file(self, path: str) -> None:
        path = os.path.realpath(path)
        if path not in self._seen and os.path.isfile(path):
            self._seen.add(path)
            self._waiting.append(path)

    def _follow_imports(self, path: str) -> None:
        try:
            with open(path, "rb") as file:
                source = file.read(_LARGEST_SOURCE)
        except OSError:
            return
        first_line = source.partition(b"\n")[0]
        is_node_script = first_line.startswith(b"#!") and b"node" in first_line
        if path.endswith(_JAVASCRIPT_SUFFIXES) or is_node_script:
            for specifier in _JAVASCRIPT_IMPORT.findall(source.decode(errors="replace")):
                self._add_javascript(os.path.join(os.path.dirname(path), specifier))
        else:
            self._follow_python_imports(source, os.path.dirname(path))

    def _add_javascript(self, path: str) -> None:
        self._add_file(path)
        stem = re.sub(r"\.[cm]?jsx?$", "", path)  # TypeScript names `x.js` for its file `x.ts`.
        for suffix in _JAVASCRIPT_SUFFIXES:
            self._add_file(stem + suffix)
            self._add_file(os.path.join(path, "index" + suffix))

    def _follow_python_imports(self, source: bytes, package_folder: str) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                nodes = list(ast.walk(ast.parse(source)))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return  # It is not Python, or the program will report the mistake itself.
        packages = []
        for name, level in _imported_names(nodes):
            if level:
                above = os.path.join(package_folder, *[".."] * (level - 1))
                packages += self._add_module_below(os.path.normpath(above), name)
            else:
                packages += self._add_module(name)
        if _IMPORTS_BY_NAME.search(source):
            self._add_plugins(nodes, packages, package_folder)

    def _add_plugins(self, nodes: list[ast.AST], packages: list[str], package_folder: str) -> None:
        """Add what a file may import by computed names.

        That is each module that one of its strings names, and the whole of its own package and of
        those that it imports or names.
        """
        if os.path.isfile(os.path.join(package_folder, "__init__.py")):
            packages.append(package_folder)
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                name = re.split(r"[:{%]", node.value)[0].strip(".")  # as in "tools.{name}"
                if re.fullmatch(r"\w+(\.\w+)*", name):
                    packages += self._add_module(name)
        for package in set(packages):
            for path in map(self._listing.full_path, self._python_files):
                if is_inside(path, package):
                    self._add_file(path)

    def _add_module(self, name: str) -> list[str]:
        """Add a module and the packages above it. Return the folder, if it is a package itself."""
        top = name.partition(".")[0]
        for root in self._roots_that_may_hold(top):
            path = os.path.normpath(os.path.join(root, top))
            if is_inside(path, self._folder) and (
                os.path.isdir(path) or os.path.isfile(path + ".py")
            ):
                return self._add_module_below(root, name)
        return []

    def _roots_that_may_hold(self, top: str) -> Iterator[str]:
        """Yield the folders from which a top-level module may be imported.

        After `sys.path` come those that an editable install or the program itself may add to it.
        """
        yield from self._roots
        if not self._may_guess_roots or top in sys.stdlib_module_names:
            return
        roots = [self._listing.full_path(root) for root in self._roots_by_name.get(top, ())]
        if top == os.path.basename(self._folder) and "__init__.py" in self._listing.files:
            roots.append(os.path.dirname(self._folder))  # The folder itself is the package.
        for root in sorted(roots, key=len):
            if not os.path.isfile(os.path.join(root, "__init__.py")):
                yield root

    def _add_module_below(self, root: str, name: str) -> list[str]:
        path = root
        for part in name.split("."):
            path = os.path.join(path, part)
            self._add_file(os.path.join(path, "__init__.py"))
            self._add_file(path + ".py")
        if os.path.isdir(path):
            return [os.path.normpath(path)]
        return []


def _imported_names(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, int]]:
    """Yield each name that may be a module, with the number of dots before it."""
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name, 0
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            for alias in node.names:
                yield prefix + alias.name, node.level
