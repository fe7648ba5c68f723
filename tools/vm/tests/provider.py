#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Run rdma-core's tests on one data path, and report them in KTAP.

Usage: provider.py TESTS_DIRECTORY REQUIRED_LIST SAME_DEVICE_SWITCH PATH [OPTION...]

The options are those of rdma-core's run_tests.py. On the path "same device" all
tests run, and on "UDP" only the required ones. A required test may not skip.

PYTHONPATH must include the kernel's tools/testing/selftests/kselftest.
"""

import importlib
import sys
import unittest
from pathlib import Path

import ksft


def flatten(suite):
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        else:
            yield test


def load(package):
    """Return new instances of the package's tests, by name."""
    suite = unittest.defaultTestLoader.loadTestsFromModule(package)
    return {test.id().removeprefix(f"{package.__name__}."): test for test in flatten(suite)}


def run(test, required):
    """Return what is wrong, and the reason for a skip."""
    if test is None:
        return ["there is no such test"], None
    result = unittest.TestResult()
    # A suite also runs the class's fixtures.
    unittest.TestSuite([test]).run(result)
    problems = [trace for _, trace in result.errors + result.failures + result.expectedFailures]
    problems += ["it was expected to fail" for _ in result.unexpectedSuccesses]
    skip = " ".join(result.skipped[0][1].split()) if result.skipped else None
    if required and skip is not None:
        problems.append(f"it is required, but skipped: {skip}")
    return problems, skip


def main():
    directory, required_list, switch = map(Path, sys.argv[1:4])
    path = sys.argv[4]
    del sys.argv[1:5]
    sys.path[:0] = [str(directory), str(directory.parent)]
    importlib.import_module("args_parser").parser.parse_args()
    package = importlib.import_module(directory.name)
    # Tests fork, and a child must not inherit output that is still buffered.
    sys.stdout.reconfigure(line_buffering=True)

    lines = required_list.read_text().splitlines()
    required = {line for line in lines if line and not line.startswith("#")}
    switch.write_text({"same device": "1", "UDP": "0"}[path])
    tests = load(package)
    names = required if path == "UDP" else required | set(tests)
    ksft.print_header()
    ksft.set_plan(len(names))

    for name in sorted(names):
        # A test holds its verbs objects for as long as it exists.
        problems, skip = run(tests.pop(name, None), name in required)
        for line in "\n".join(problems).splitlines():
            ksft.print_msg(line)
        if problems or skip is None:
            ksft.test_result(not problems, f"{path}: {name}")
        else:
            ksft.print_msg(skip)
            ksft.test_result_skip(f"{path}: {name}")
    ksft.finished()


if __name__ == "__main__":
    main()
