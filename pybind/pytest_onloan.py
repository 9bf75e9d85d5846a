"""The pytest plugin: the markers `no_copies` and `no_leaks`, and `--onloan-debug`.

pytest loads it in every run wherever onloan is installed. So it lives outside the package, and
imports onloan, and with it NumPy, only when one of those is used.
"""


import pytest

_MARKERS = {
    "no_leaks": "fail if memory that the test allocates or borrows is still held when it returns",
    "no_copies": "fail if onloan makes a copy that the test didn't ask for",
}


def pytest_configure(config: pytest.Config) -> None:
    for name, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
