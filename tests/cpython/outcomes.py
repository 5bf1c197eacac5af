"""``outcomes.py MODULE FILE``: run one of CPython's test modules, and write each test's outcome."""

import json
import sys
import unittest

# These reach a socket that the test has not opened: the system's log, or a server that it stopped.
LEFT_OUT = ("test_builtin_handlers", "test_noserver", "NTEventLogHandlerTest")


def cases(suite):
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]


if __name__ == "__main__":
    module, path = sys.argv[1:]
    found = cases(unittest.defaultTestLoader.loadTestsFromName(f"test.{module}"))
    chosen = [test for test in found if not any(name in test.id() for name in LEFT_OUT)]
    outcomes = {test.id(): "ok" for test in chosen}
    result = unittest.TextTestRunner().run(unittest.TestSuite(chosen))
    for outcome in ("skipped", "failures", "errors"):
        outcomes.update((test.id(), outcome) for test, _ in getattr(result, outcome))
    with open(path, "w") as file:
        json.dump(outcomes, file)
