"""Which files count as a program's own code, and which as the project that it works on."""

import os
import shlex

import pytest

from sfa_logging._scratch.listing import list_folder
from sfa_logging._scratch.own_code import OwnCodeFinder

FILES = {
    "agent.py": "import json, helper\ndef later():\n    from src_package import inner\n",
    "helper.py": "import agent\nprint('calc.py')",
    "calc.py": "",
    "tests/json.py": "",
    "src/src_package/__init__.py": "",
    "src/src_package/__main__.py": "from .inner import main",
    "src/src_package/inner.py": "",
    "src/src_package/unused.py": "",
    "loader.py": "import importlib\nimportlib.import_module(f'plugins.{input()}')",
    "plugins/search.py": "",
    "broken.py": "import (",
    "bot/main.mjs": "import {a} from './tools.js'; require('../lib'); import b from 'calc'",
    "bot/tools.ts": "",
    "lib/index.js": "",
    "../env/bin/review": "#!/usr/bin/python\nfrom src_package.inner import main",
    "../elsewhere.py": "import calc",
}
PACKAGE = "src/src_package/__init__.py src/src_package/inner.py"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python -u agent.py calc.py", f"agent.py helper.py {PACKAGE}"),
        ("python -m pdb -c continue agent.py", f"agent.py helper.py {PACKAGE}"),
        ("python -X dev -W error broken.py", "broken.py"),
        ("python -m src_package", f"{PACKAGE} src/src_package/__main__.py"),
        ("python ../env/bin/review", PACKAGE),
        ("python -c 'import calc'", "calc.py"),
        ("python loader.py", "loader.py plugins/search.py"),
        ("sh -c 'cd . && node bot/main.mjs'", "bot/main.mjs bot/tools.ts lib/index.js"),
        ("python ../elsewhere.py", ""),
        ("aider --file calc.py", ""),
    ],
)
def test_the_files_of_a_command(sandbox, monkeypatch, command, expected):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for name, text in FILES.items():
        sandbox.write(name, text)
    finder = OwnCodeFinder(list_folder(str(sandbox.work)))

    finder.add_command(shlex.split(command), str(sandbox.work))

    found = {os.path.relpath(path, sandbox.work).replace(os.sep, "/") for path in finder.paths()}
    assert found == set(expected.split())
