"""The pytest plugin: the scopes of `onloan.testing` as markers, and as options for a whole run.

pytest loads it in every run wherever onloan is installed. So it lives outside the package, and
imports onloan, and with it NumPy, only when one of those is used.
"""

from __future__ import annotations

import pytest

_MARKERS = {
    "no_leaks": "fail if memory that the test allocates or borrows is still held when it returns",
    "no_copies": "fail if onloan makes a copy that the test didn't ask for",
    "peak_below": "fail if the memory that the test allocates ever exceeds the given bytes",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("onloan").addoption
    add(
        "--onloan-debug",
        action="store_true",
        help="fail tests that use an array's memory out of bounds, or after it is freed",
    )
    add(
        "--onloan-guard",
        choices=["end", "start"],
        help="as --onloan-debug, with a guard page right at this side of every array, for reads",
    )
    add(
        "--onloan-no-leaks",
        action="store_true",
        help="treat every test as marked no_leaks, unless it is marked may_leak",
    )


def pytest_configure(config: pytest.Config) -> None:
    for name, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    config.addinivalue_line(
        "markers", "may_leak: exempt from --onloan-no-leaks, or a wider no_leaks"
    )
    guard = config.getoption("onloan_guard")
    if guard or config.getoption("onloan_debug"):
        from onloan._pytest_hooks import DebugRun  # noqa: PLC0415

        config.pluginmanager.register(DebugRun(config, guard), "onloan-debug")


# Last, since a fixture may add a marker.
@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    plugins = item.config.pluginmanager
    is_used = item.config.getoption("onloan_no_leaks") or any(
        map(item.get_closest_marker, _MARKERS)
    )
    if is_used and not plugins.has_plugin("onloan-markers"):
        from onloan._pytest_hooks import Markers  # noqa: PLC0415

        plugins.register(Markers(), "onloan-markers")
