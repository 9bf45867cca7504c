"""Runs a module of CPython's own tests: suite.py MODULE

Prints a line for each test that passes, and one more at the end, so that a run that dies shows.
"""

import importlib
import sys
import unittest


def main() -> None:
    module = importlib.import_module(f"test.{sys.argv[1]}")
    suite = unittest.defaultTestLoader.loadTestsFromModule(module)
    result = Runner(verbosity=2).run(suite)
    print("finished", result.testsRun)


class Outcomes(unittest.TextTestResult):
    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        # On a line of its own, whatever the test or its children have printed.
        print("\npassed", test.id(), flush=True)


class Runner(unittest.TextTestRunner):
    def _makeResult(self) -> Outcomes:
        return Outcomes(self.stream, self.descriptions, self.verbosity)


main()
