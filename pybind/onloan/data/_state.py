"""Where a `batches` is in its epochs, as plain values that later releases can open."""

import zlib
from collections.abc import Mapping
from typing import Any

from ._data import Data

VERSION = 1
_CHECKED_ROWS = 4


def fingerprint(data: Data) -> int:
    """Of the columns' names, and of the numbers in a few rows. It is part of the format."""
    rows = sorted({at * (data.size - 1) // (_CHECKED_ROWS - 1) for at in range(_CHECKED_ROWS)})
    checksum = 0
    for column in sorted(data.columns, key=lambda column: repr(column.path)):
        checksum = zlib.crc32(repr(column.path).encode(), checksum)
        checksum = zlib.crc32(column.sample(rows if data.size else []), checksum)
    return checksum


def check(state: Mapping[str, Any], settings: dict[str, Any]) -> None:
    """Raises unless it is a whole state, with those settings."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError("this is no state of onloan's batches, since it has no version")
    if state["version"] != VERSION:
        raise ValueError(f"this release can't open version {state['version']!r} of the state")
    for name, own in settings.items():
        if state.get(name) == own:
            continue
        if name == "fingerprint":
            raise ValueError("the state is from other data: its columns or their values differ")
        raise ValueError(
            f"the state has {name}={state.get(name)!r}, but these batches have {own!r}"
        )
    for name, end in {"seed": 2**64, "epoch": 2**63, "rows": settings["size"] + 1}.items():
        if type(state.get(name)) is not int or not 0 <= state[name] < end:
            raise ValueError(f"the state is damaged: its {name} is {state.get(name)!r}")
