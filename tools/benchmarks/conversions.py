"""Lists, masked arrays and floats with gaps, beside NumPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import Row, same_shape

import onloan as ol


def rows() -> Iterator[Row]:
    random = np.random.default_rng(0)
    names: dict[str, Any] = {"to_variable": ol.to_variable, "array": np.array, "np": np}
    lists: dict[str, tuple[list[Any], float]] = {
        "1,000 NumPy scalars": (list(random.random(1000, "f4")), 2),
        "8 NumPy scalars": (list(random.integers(9, size=8)), 2),
        "1,000 arrays of 16": (list(random.random((1000, 16), "f4")), 2),
        "4 arrays of 16": (list(random.random((4, 16), "f4")), 2),
        "256 arrays of 784": (list(random.random((256, 784), "f4")), 2),
        "64 images": (list(random.random((64, 3, 224, 224), "f4")), 2),
        "30 lists of 30 arrays": ([list(rows) for rows in random.random((30, 30, 4))], 2),
        "1,000 strided arrays": (list(random.random((16, 1000)).T), 1),
        "1,000 ints and floats": ([1, 2.5] * 500, 1),
        "1,000 scalars of two dtypes": ([np.float32(1), np.int8(2)] * 500, 1),
    }
    for title, (items, target) in lists.items():
        given, peers = names | {"a": items}, {"numpy": "array(a)"}
        yield Row(f"a list of {title}", "to_variable(a)", peers, given, {"numpy": target})
    given = names | {"a": (random.random(1000) * 99).tolist()}
    ours, peers = "to_variable(a, dtype='int32')", {"numpy": "array(a, 'int32')"}
    yield Row("a list of 1,000 floats, to int32", ours, peers, given, {"numpy": 1})

    values = random.random(1_000_000) * 99
    gaps = random.random(values.size) < 0.1
    given = names | {"a": np.ma.array(values, mask=gaps), "gaps": np.where(gaps, np.nan, values)}
    peers = {"numpy": "a.filled(0)"}
    yield Row("a masked array, filled", "to_variable(a, fill=0)", peers, given, {"numpy": 1})
    ours = "to_variable(gaps, dtype='int32', fill=-1)"
    peers = {"numpy": "np.where(np.isnan(gaps), -1, gaps).astype('int32')"}
    yield Row("floats with NaNs, filled, to int32", ours, peers, given, {"numpy": 1})
    ours, peers = "to_variable(a, dtype='int32')", {"numpy": "a.astype('int32')"}
    yield Row("floats checked for NaN, to int32", ours, peers, names | {"a": values}, {"numpy": 1})

    given = {"ours": ol.empty, "theirs": np.empty, "float32": np.dtype("f4")}
    peers = {"numpy": "theirs(16)", "numpy, float32": "theirs(16, float32)"}
    yield Row("empty(16)", "ours(16)", peers, given, {"best": 0.8}, same_shape)
