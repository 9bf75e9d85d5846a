"""to_variable, numpy() and views."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow
import torch
from harness import Row, same_values

import onloan as ol


def same_bytes(ours: Any, theirs: Any) -> None:
    if isinstance(theirs, pyarrow.Buffer):
        np.testing.assert_equal(ours.data_ptr(), theirs.address)
    else:
        same_values(ours, theirs)


def rows() -> Iterator[Row]:
    random = np.random.default_rng(0)
    names: dict[str, Any] = {
        "to_variable": ol.to_variable,
        "from_numpy": torch.from_numpy,
        "from_dlpack": np.from_dlpack,
        "py_buffer": pyarrow.py_buffer,
        "array": np.array,
    }
    bridges = {
        "torch": "from_numpy(a)",
        "np.from_dlpack": "from_dlpack(a)",
        "pyarrow": "py_buffer(a)",
    }
    targets = {"torch": 8.0, "np.from_dlpack": 2.0, "pyarrow": 2.0}
    small = random.random((32, 64), "f4")
    for title, array in {
        "8 KiB": small,
        "64 MiB": random.random((4096, 4096), "f4"),
        "a slice of rows": small[8:16],
    }.items():
        given = names | {"a": array}
        yield Row(f"to_variable(a), {title}", "to_variable(a)", bridges, given, targets, same_bytes)
    with ol.guard(ol.CPUPlace()):
        given = names | {"a": small}
        yield Row(
            "to_variable(a), in a guard", "to_variable(a)", bridges, given, targets, same_bytes
        )
    given = names | {"a": np.frombuffer(bytearray(8192), "f4")}
    yield Row("to_variable(a), on a bytearray", "to_variable(a)", bridges, given, agree=same_bytes)
    for buffer in bytes(8192), bytearray(8192):
        title, peers = f"to_variable({type(buffer).__name__})", {"pyarrow": "py_buffer(a)"}
        yield Row(title, "to_variable(a)", peers, names | {"a": buffer}, {"pyarrow": 1}, same_bytes)

    names |= {"a": small, "v": ol.to_variable(small), "t": torch.from_numpy(small)}
    yield Row("v.numpy()", "v.numpy()", {"torch": "t.numpy()"}, names, {"torch": 7})
    for view in ("[3]", ".T", ".reshape(64, 32)", "[2:9, ::2]"):
        peers = {"numpy": f"a{view}", "torch": f"t{view}"}
        yield Row(f"v{view}", f"v{view}", peers, names, {"numpy": 1})

    names |= {"floats": random.random(1000).tolist()}
    peers = {"numpy": "array(floats)"}
    yield Row(
        "to_variable(list of 1,000 floats)", "to_variable(floats)", peers, names, {"numpy": 1}
    )
