"""The pytest plugin: the markers `no_copies` and `no_leaks`, and `--onloan-debug`.

pytest loads it in every run wherever onloan is installed. So it lives outside the package, and
imports onloan, and with it NumPy, only when one of those is used.
"""

from __future__ import annotations

import pytest

_MARKERS = {
    "no_leaks": "fail if memory that the test allocates or borrows is still held when it returns",
    "no_copies": "fail if onloan makes a copy that the test didn't ask for",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("onloan").addoption(
        "--onloan-debug",
        action="store_true",
        help="fail tests that use an array's memory out of bounds, or after it is freed",
    )


def pytest_configure(config: pytest.Config) -> None:
    for name, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if config.getoption("onloan_debug"):
        from onloan._pytest_hooks import DebugRun  # noqa: PLC0415

        config.pluginmanager.register(DebugRun(config), "onloan-debug")


# Last, since a fixture may add a marker.
@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    plugins = item.config.pluginmanager
    if any(map(item.get_closest_marker, _MARKERS)) and not plugins.has_plugin("onloan-markers"):
        from onloan._pytest_hooks import Markers  # noqa: PLC0415

        plugins.register(Markers(), "onloan-markers")
