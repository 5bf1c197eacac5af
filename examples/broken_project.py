"""A small repository for the demo, and the replies with which a model breaks its tests."""

import os
import shutil
import subprocess
from pathlib import Path

FILES = {
    "shop.py": "def total(prices, discount):\n    return sum(prices) - discount\n",
    "test_shop.py": "from shop import total\n\nassert total([3, 4], 2) == 5, total([3, 4], 2)\n",
    "README.md": "# Shop\n\nA check-out for a web-shop.\n",
    ".gitignore": "__pycache__/\n",
}
# What the model says in each turn, and the command that it asks for.
REPLIES = [
    ("First a look around.", "ls"),
    ("I will start a list of changes.", "echo '# Changes' > CHANGES.md"),
    ("The module needs a version.", "echo 'VERSION = 2' >> shop.py"),
    ("The tests should still pass.", "cat test_shop.py"),
    ("That goes into the list.", "echo 'Added VERSION' >> CHANGES.md"),
    ("Now I will replace the hyphens.", "sed -i.old 's/-/+/' README.md shop.py && rm *.old"),
    ("That goes into the list too.", "echo 'Tidied the wording' >> CHANGES.md"),
    ("Last, a note on use.", "echo 'Call total().' >> README.md"),
    ("All done.", None),
]


def create(folder: Path) -> None:
    """Write the files, and commit them if there is a git. Recording works without one too."""
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text, encoding="utf-8")
    if not shutil.which("git"):
        return
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment["GIT_CONFIG_GLOBAL"] = os.devnull  # The user's hooks and signing are not for this.
    git = ["git", "-c", "user.name=Demo", "-c", "user.email=demo@example.com"]
    for words in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "-m", "Start"]):
        subprocess.run([*git, *words], cwd=folder, env=environment, check=True)
