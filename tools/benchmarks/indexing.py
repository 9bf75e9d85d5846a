"""Indexing, iteration, and the operators and methods that NumPy computes."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import Result, Row, same_values, time_turns

import onloan as ol

# Each is an expression over x, which holds floats, n, which holds integers, and a mask.
READS = [
    "x[3, 4]",
    "x[3]",
    "x[1:5, ::2]",
    "x[mask]",
    "list(x)",
    "list(x[3])",
    "list(x[:100].ravel())",
    "x.ravel()",
    "x.flatten()",
    "x.T.copy()",
    "n // 3",
    "n % n",
    "n << 2",
    "mask.any()",
    "x.std()",
    "x.cumsum(0)",
    "x.argsort()",
    "np.concatenate([x, x])",
    "np.reshape(x, -1)",
]
# With the least ratio wanted, if there is one.
WRITES = {
    "x[3, 4] = 2.0": 1,
    "n[3, 4] = 2": 1,
    "x[3, 4] = x[4, 3]": 0,
    "x[3, 4] += 1": 0,
    "x[3] = 2.0": 0,
    "x[3] = x[4]": 0,
    "x[mask] = 0": 0,
}


def operands(side: int) -> dict[str, Any]:
    random = np.random.default_rng(0)
    arrays = {
        "x": random.random((side, side), "f4"),
        "n": random.integers(1, 100, (side, side)),
        "mask": random.random((side, side)) < 0.5,
    }
    return {
        f"our_{name}": ol.to_variable(array, zero_copy=False) for name, array in arrays.items()
    } | arrays


def row_for(code: str, side: int) -> Row:
    ours = re.sub(r"\b(x|n|mask)\b", r"our_\1", code)
    targets: dict[str, float] = {"numpy": WRITES[code]} if WRITES.get(code) else {}
    names = operands(side) | {"np": np}
    return Row(f"{code}, {side} by {side}", ours, {"numpy": code}, names, targets)


def time_statement(row: Row) -> Result:
    exec(f"{row.ours}; {row.peers['numpy']}", row.names)
    for name in "xn":
        same_values(row.names[f"our_{name}"], row.names[name])
    return time_turns(row, 0.004)


def rows() -> Iterator[Row | Result]:
    for side in 16, 1000:
        yield from (row_for(code, side) for code in READS)
        yield from (time_statement(row_for(code, side)) for code in WRITES)
