import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx

from sfa_logging._base import runtime
from sfa_logging._base.runtime import Patches
from sfa_logging.testing import capture_runs


class Base:
    def greet(self):
        return "hello"


def shouting(original, *args):
    return original(*args).upper()


def test_undo_restores_own_inherited_and_absent_values():
    class Child(Base):
        size = 1

    patches, table = Patches(), {"kept": 1, "removed": 2}
    patches.wrap(Child, "greet", shouting)
    patches.set_attribute(Child, "size", 2)
    for key, value in (("kept", 3), ("kept", 4), ("removed", None), ("new", 5)):
        patches.set_item(table, key, value)
    assert (Child().greet(), Child.size, table) == ("HELLO", 2, {"kept": 4, "new": 5})

    patches.undo()

    assert ("greet" in vars(Child), Child.size, table) == (False, 1, {"kept": 1, "removed": 2})


def test_another_librarys_wrapper_stays_and_ours_does_nothing():
    class Child(Base):
        pass

    patches = Patches()
    patches.wrap(Child, "greet", shouting)
    ours = Child.greet
    Child.greet = lambda self: ours(self) + "!"

    patches.undo()

    assert Child().greet() == "hello!"


def test_earlier_wrappers_rest_during_a_reset():
    class Child(Base):
        pass

    Patches().wrap(Child, "greet", shouting)

    restore = runtime.reset()
    during = Child().greet()
    restore()

    assert (during, Child().greet()) == ("hello", "HELLO")


def test_capture_runs_leaves_nothing_behind():
    def places():
        wrapped = logging.Logger.filter, ThreadPoolExecutor.submit, os._exit, sys.exit
        return *wrapped, httpx.Client._send_single_request, list(sys.meta_path), dict(os.environ)

    before = places()
    with capture_runs(record=True):
        assert places() != before

    assert places() == before
