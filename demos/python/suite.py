"""Runs modules of CPython's own tests, and prints each test's outcome: suite.py MODULE..."""

import importlib
import sys
import unittest


def main() -> None:
    for name in sys.argv[1:]:
        module = importlib.import_module(f"test.{name}")
        suite = unittest.defaultTestLoader.loadTestsFromModule(module)
        unittest.TextTestRunner(verbosity=2, resultclass=Outcomes).run(suite)


class Outcomes(unittest.TextTestResult):
    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        others = self.failures + self.errors + self.skipped
        # A subtest's id starts with that of its test.
        if not any(other.id().split()[0] == test.id() for other, _ in others):
            print("passed", test.id(), flush=True)


main()
