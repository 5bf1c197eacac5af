"""Adds the one thing that setup.cfg cannot declare: a `.pth` file at the top of site-packages."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# Python runs such a line at every start, so it only looks up one variable.
PTH_TEXT = """\
# From sfa-logging. It does nothing unless a process that is being recorded has started this one.
import os; "SFA_WATCH" in os.environ and __import__("_sfa_startup")
"""


class BuildWithPthFile(build_py):
    """Puts the file into a wheel, also into that of an editable install."""

    def run(self):
        super().run()
        folder = Path(self.build_lib)
        if self.editable_mode:  # Nothing of `build_lib` goes into such a wheel.
            folder = Path(self.get_finalized_command("install").install_lib)
        (folder / "sfa_logging.pth").write_text(PTH_TEXT, encoding="ascii")


setup(cmdclass={"build_py": BuildWithPthFile})
