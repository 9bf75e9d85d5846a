"""Copies that model input needs, with their result's allocation, and joins."""

import subprocess
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from harness import PROGRAMS, Result, Row

import onloan as ol

FUNCTIONS: dict[str, Any] = {
    "np": np,
    "torch": torch,
    "ol": ol,
    "to_variable": ol.to_variable,
    "C": torch.contiguous_format,
}


def conversion(title: str, array: Any, dtype: str, target: float, torch_source: str = "t") -> Row:
    """torch takes no negative strides, so it gets the array unflipped, to flip it itself."""
    unflipped = np.flip(array, tuple(axis for axis in range(array.ndim) if array.strides[axis] < 0))
    names = {"a": array, "t": torch.from_numpy(unflipped), "dtype": np.dtype(dtype)}
    copy = "copy=True" if torch_source == "t" else "copy=False"
    peers = {
        "numpy": "a.astype(dtype, 'C')",
        "torch": f"{torch_source}.to(torch.{dtype}, {copy}, memory_format=C).contiguous()",
    }
    ours = "to_variable(a, None, False, dtype)"
    return Row(title, ours, peers, FUNCTIONS | names, {"best": target})


def join(title: str, name: str, arrays: list[Any], axis: int, target: float) -> Row:
    peers = {
        "numpy": f"np.{'stack' if name == 'stack' else 'concatenate'}(arrays, {axis})",
        "torch": f"torch.{name}(tensors, {axis})",
    }
    if name == "stack" and axis == 0:
        peers["np.array"] = "np.array(arrays)"
    names = {"arrays": arrays, "tensors": [torch.from_numpy(array) for array in arrays]}
    return Row(title, f"ol.{name}(arrays, {axis})", peers, FUNCTIONS | names, {"best": target})


def conversions(random: np.random.Generator) -> Iterator[Row]:
    square = random.random((4096, 4096), "f4")
    yield conversion("copy 64 MiB", square, "float32", 2)
    yield conversion("4096x4096 float32 transposed", square.T, "float32", 6)
    odd = square.reshape(-1)[: 3001 * 4999].reshape(3001, 4999)
    yield conversion("3001x4999 float32 transposed", odd.T, "float32", 2)
    yield conversion("float32 to float16, 64 MiB", square, "float16", 1)
    yield conversion("float64 to float32, 64 MiB", random.random(1 << 23), "float32", 1)
    images = random.integers(0, 256, (64, 224, 224, 3), "u1")
    nchw = images.transpose(0, 3, 1, 2)
    yield conversion("64x224x224x3 uint8 to NCHW float32", nchw, "float32", 5)
    yield conversion("the same, BGR to RGB", images[..., ::-1], "uint8", 4, "t.flip(3)")
    yield conversion("the same, BGR to NCHW RGB float32", nchw[:, ::-1], "float32", 4, "t.flip(1)")
    yield conversion("one such image to CHW float32", nchw[0], "float32", 2)
    planes = random.random((3, 224, 224), "f4")
    yield conversion("3x224x224 float32 to HWC", planes.transpose(1, 2, 0), "float32", 2)
    yield conversion("copy 64 B", square[0, :16], "float32", 1)


def cached_sizes(random: np.random.Generator) -> Iterator[Row]:
    """The same call again and again, on data that the caches hold some or all of."""
    for mebibytes in 1, 2, 4, 8, 16, 32:
        floats, title = random.random(mebibytes << 18, "f4"), f"{mebibytes} MiB"
        yield conversion(f"copy {title}", floats, "float32", 1)
        yield conversion(
            f"float64 to float32, {title}", floats.astype("f8")[::2].copy(), "float32", 1
        )
        names = FUNCTIONS | {"n": len(floats)}
        peers = {"numpy": "np.full(n, 2.5, 'f4')", "torch": "torch.full((n,), 2.5)"}
        yield Row(f"fill {title}", "ol.full(n, 2.5, 'float32')", peers, names, {"best": 1})


def joins(random: np.random.Generator) -> Iterator[Row]:
    def arrays(count: int, *shape: int) -> list[Any]:
        return [random.random(shape, "f4") for _ in range(count)]

    yield join("stack of 64 arrays of 3x224x224 float32", "stack", arrays(64, 3, 224, 224), 0, 2.5)
    yield join("stack of 256 arrays of 64 float32", "stack", arrays(256, 64), 0, 3)
    yield join("stack of 2 arrays of 16 float32", "stack", arrays(2, 16), 0, 1)
    yield join("stack of 3 arrays of 1080x1920, last axis", "stack", arrays(3, 1080, 1920), -1, 1)
    yield join("concat of 256 arrays of 4x64 float32", "concat", arrays(256, 4, 64), 0, 1)
    yield join("concat of 8 arrays of 4096x24, last axis", "concat", arrays(8, 4096, 24), 1, 1)


def from_c() -> Iterator[Result]:
    for title, size in {
        "64 B": 64,
        "64 KiB": 64 << 10,
        "4 MiB": 4 << 20,
        "64 MiB": 64 << 20,
    }.items():
        output = subprocess.check_output([str(PROGRAMS / "copies/bench_copying"), str(size)])
        ours, libc = map(float, output.split())
        yield Result(f"copy {title} from C", ours, {"malloc and memcpy": libc})


def rows() -> Iterator[Row | Result]:
    random = np.random.default_rng(0)
    yield from conversions(random)
    yield from cached_sizes(random)
    yield from joins(random)
    yield from from_c()
