"""Reductions, matmul, softmax, layer_norm, reads by arrays and cross_entropy.

Each runs small and large, contiguous and strided, beside NumPy and torch.
"""

import subprocess
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from harness import PROGRAMS, Result, Row, measure

import onloan as ol

PROGRAM = PROGRAMS / "operators/bench_operators"
RANDOM = np.random.default_rng(0)
TARGET = {"best": 0.9}
SHAPES = [(8, 16), (256, 384), (2048, 2048)]


def agree(ours: Any, theirs: Any) -> None:
    theirs = np.asarray(theirs)
    np.testing.assert_allclose(np.asarray(ours), theirs, 1e-3, 1e-4 * max(1, np.abs(theirs).max()))


def numpy_log_softmax(x: Any, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def numpy_softmax(x: Any, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def numpy_layer_norm(x: Any, weight: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * weight + weight


FUNCTIONS = {
    "ol": ol,
    "np": np,
    "F": torch.nn.functional,
    "softmax": numpy_softmax,
    "log_softmax": numpy_log_softmax,
    "layer_norm": numpy_layer_norm,
}


def row(title: str, expressions: tuple[str, str, str], **arrays: Any) -> Row:
    """An array `x` is `x` to onloan's expression, `nx` to NumPy's and `tx` to torch's."""
    names: dict[str, Any] = dict(FUNCTIONS)
    for name, array in arrays.items():
        names |= {
            name: ol.to_variable(array),
            f"n{name}": array,
            f"t{name}": torch.from_numpy(array),
        }
    ours, numpy, with_torch = expressions
    return Row(title, ours, {"numpy": numpy, "torch": with_torch}, names, TARGET, agree)


def floats(*shape: int, dtype: str = "f4") -> Any:
    return RANDOM.standard_normal(shape).astype(dtype)


def matrices() -> Iterator[tuple[str, Any]]:
    for height, width in SHAPES:
        yield f"{height}x{width}", floats(height, width)
        yield f"{height}x{width} strided", floats(height, 2 * width)[:, ::2]


def reduction_row(name: str, axis: Any, title: str, x: Any) -> Row:
    given = "" if axis is None else str(axis)
    theirs = {"max": "amax", "min": "amin"}.get(name, name) if given else name
    expressions = f"x.{name}({given})", f"nx.{name}({given})", f"tx.{theirs}({given})"
    return row(f"{name}({given}), {title}", expressions, x=x)


def reduction_rows() -> Iterator[Row]:
    for title, x in matrices():
        for name in "sum", "max", "argmax":
            for axis in None, 0, 1:
                yield reduction_row(name, axis, title, x)
        yield reduction_row("mean", 1, title, x)
        yield reduction_row("min", 0, title, x)
    others = {
        "500000x3": floats(500_000, 3),
        "100000x10": floats(100_000, 10),
        "1000x1000 float64": floats(1000, 1000, dtype="f8"),
        "1000x1000 uint8": RANDOM.integers(256, size=(1000, 1000), dtype="u1"),
        "1000x1000 bool": floats(1000, 1000) > 3,
    }
    for title, x in others.items():
        for name in ("sum", "max") if x.dtype == bool else ("sum", "max", "argmax"):
            for axis in 0, 1:
                yield reduction_row(name, axis, title, x)
    for axis in None, 0:
        yield reduction_row("sum", axis, "1500x1500 strided by 3", floats(1500, 4500)[:, ::3])
    yield reduction_row("mean", (0, 2, 3), "32x16x28x28", floats(32, 16, 28, 28))
    yield reduction_row("sum", None, "300000x3 of x4", floats(300_000, 4)[:, :3])


def matmul_rows() -> Iterator[Row]:
    cases = {
        "4x4x4": (floats(4, 4), floats(4, 4)),
        "dot of 100": (floats(100), floats(100)),
        "dot of 1000000": (floats(10**6), floats(10**6)),
        "64x64 by a vector": (floats(64, 64), floats(64)),
        "2000x2000 by a vector": (floats(2000, 2000), floats(2000)),
        "a vector by 2000x2000": (floats(2000), floats(2000, 2000)),
        "2000x2000 by a strided vector": (floats(2000, 2000), floats(4000)[::2]),
        "2000x2000 strided by a vector": (floats(2000, 4000)[:, ::2], floats(2000)),
        "200x20000x200, a.T": (floats(20_000, 200).T, floats(20_000, 200)),
        "384 of 128x32x128": (floats(384, 128, 32), floats(384, 128, 32).transpose(0, 2, 1)),
        "10000 of 3x3x3": (floats(10_000, 3, 3), floats(10_000, 3, 3)),
        "50000 dots of 8": (floats(50_000, 1, 8), floats(50_000, 8, 1)),
        "3x100000, a.T, by a vector": (floats(100_000, 3).T, floats(100_000)),
        "50x50x50 strided": (floats(50, 100)[:, ::2], floats(50, 100)[:, ::2]),
        "50x50x50 float64": (floats(50, 50, dtype="f8"), floats(50, 50, dtype="f8")),
        "100x100x100 int64": tuple(RANDOM.integers(9, size=(2, 100, 100))),
    }
    sizes = [(32, 64, 64), (32, 64, 10), (100, 100, 100), (16, 384, 1536), (5000, 300, 10)]
    for m, k, n in [*sizes, (200, 200, 200), (64, 384, 1536), (1000, 1000, 1000)]:
        cases[f"{m}x{k}x{n}"] = floats(m, k), floats(k, n)
        cases[f"{m}x{k}x{n}, b.T"] = floats(m, k), floats(n, k).T
        cases[f"{m}x{k}x{n}, a.T"] = floats(k, m).T, floats(k, n)
    for title, (a, b) in cases.items():
        timed = row(f"matmul, {title}", ("a @ b", "na @ nb", "ta @ tb"), a=a, b=b)
        if a.size * b.shape[-1] > 128**3 and min(*a.shape, *b.shape) > 32 and b.ndim == 2:
            timed.targets = {}  # the processor's arithmetic bounds everyone
        if title == "2000x2000 by a vector":
            timed.targets = {"numpy": 1}
        yield timed


def network_rows() -> Iterator[Row]:
    for title, x in [*matrices(), ("50000x10", floats(50_000, 10))]:
        for name, axis in ("softmax", 1), ("softmax", 0), ("log_softmax", 1):
            expressions = f"x.{name}({axis})", f"{name}(nx, {axis})", f"tx.{name}({axis})"
            yield row(f"{name}({axis}), {title}", expressions, x=x)
        height, width = x.shape
        expressions = (
            "ol.layer_norm(x, w, w)",
            "layer_norm(nx, nw)",
            f"F.layer_norm(tx, ({width},), tw, tw)",
        )
        yield row(f"layer_norm, {title}", expressions, x=x, w=floats(width))
        expressions = (
            "ol.cross_entropy(x, y)",
            "-log_softmax(nx, 1)[ni, ny].mean()",
            "F.cross_entropy(tx, ty)",
        )
        labels = RANDOM.integers(width, size=height)
        yield row(f"cross_entropy, {title}", expressions, x=x, y=labels, i=np.arange(height))


def gather_rows() -> Iterator[Row]:
    for title, x in [*matrices(), ("200000x3", floats(200_000, 3))]:
        height, width = x.shape
        i, j = RANDOM.permutation(height), RANDOM.permutation(width)
        yield row(
            f"take, {title}", ("x.take(i)", "nx.take(ni, 0)", "tx.index_select(0, ti)"), x=x, i=i
        )
        yield row(f"x[:, j], {title}", ("x[:, j]", "nx[:, nj]", "tx[:, tj]"), x=x, j=j)
        i, j = (RANDOM.integers(length, size=x.size // 8) for length in x.shape)
        yield row(f"x[i, j], {title}", ("x[i, j]", "nx[ni, nj]", "tx[ti, tj]"), x=x, i=i, j=j)
    for size in 100, 10**6:
        expressions = "x[i]", "nx[ni]", "tx[ti]"
        yield row(f"x[i], {size}", expressions, x=floats(size), i=RANDOM.permutation(size))


def through_c(timed: Row) -> Result:
    """The same call from a C program, beside the peers' Python."""
    operator, shape = timed.title.split(", ")
    printed = subprocess.check_output([PROGRAM, operator, *shape.split("x")])
    title = f"{timed.title}, our C against their Python"
    return replace(measure(timed), title=title, ours=float(printed), is_comparable=False)


def rows() -> Iterator[Row | Result]:
    operators = ["sum(0)", "argmax(1)", "softmax(1)", "layer_norm", "cross_entropy", "take"]
    also_in_c = {
        f"{operator}, {shape}" for operator in operators for shape in ("8x16", "2048x2048")
    }
    also_in_c |= {"matmul, 4x4x4", "matmul, 32x64x64", "matmul, 1000x1000x1000"}
    for family in reduction_rows, matmul_rows, network_rows, gather_rows:
        for timed in family():
            yield timed
            if timed.title in also_in_c:
                yield through_c(timed)
