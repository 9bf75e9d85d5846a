"""What onloan.testing costs: the debug allocator may add half to an ordinary suite's time."""

import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator

import numpy as np
from harness import Result

from onloan import testing

SUITES = (
    "sklearn.svm.tests.test_svm",
    "sklearn.metrics.tests.test_regression",
    "scipy.ndimage.tests.test_interpolation",
)


def suite_seconds(suite: str, *options: str) -> float:
    # By its module, since a build tree has no entry point.
    plugins = "-p", "no:onloan", "-p", "pytest_onloan", "-p", "no:cacheprovider"
    command = [sys.executable, "-m", "pytest", "-q", *plugins, *options, "--pyargs", suite]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start


def sum_seconds(array: np.ndarray) -> float:
    calls = 10**7 // (array.size + 1000)
    return min(timeit.repeat(lambda: array + array, number=calls, repeat=5)) / calls


def rows() -> Iterator[Result]:
    for suite in SUITES:
        plain, debug = suite_seconds(suite), suite_seconds(suite, "--onloan-debug")
        yield Result(
            f"--onloan-debug, {suite}",
            debug,
            {"pytest": plain},
            {"pytest": 0.67},
            turns=1,
            is_comparable=False,
        )
    # The worst case: a loop that does little but allocate.
    for size in 10, 1000, 100_000:
        array = np.ones(size)
        plain = sum_seconds(array)
        with testing.debug_allocator():
            debug = sum_seconds(array)
        yield Result(
            f"debug_allocator(), a + a of {size:,} floats",
            debug,
            {"NumPy": plain},
            turns=5,
            is_comparable=False,
        )
