"""DLPack in both directions, an extension's way in, and queued copies."""

import importlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nanobind
import numpy as np
import pyarrow
import pybind11
import torch
import tvm_ffi
from harness import Row
from torch.utils.dlpack import from_dlpack as to_torch

import onloan as ol

HERE = Path(__file__).resolve().parent


def same_through_dlpack(ours: Any, theirs: Any) -> None:
    first, second = np.from_dlpack(ours), np.from_dlpack(theirs)
    np.testing.assert_equal(first.__array_interface__["data"][0], second.ctypes.data)
    np.testing.assert_equal((first.shape, first.dtype), (second.shape, second.dtype))


def build_keepers() -> dict[str, Any]:
    folder = HERE.parents[1] / "build" / "keepers"
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "Python_EXECUTABLE": sys.executable,
        "onloan_DIR": ol.get_cmake_dir(),
        "nanobind_DIR": nanobind.cmake_dir(),
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    for arguments in (
        ["-S", str(HERE / "keepers"), "-B", str(folder), *options],
        ["--build", str(folder)],
    ):
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
    sys.path.append(str(folder))
    libraries = "onloan", "nanobind", "pybind11", "nanobind_caster", "pybind11_caster"
    return {name: importlib.import_module(f"keep_{name}") for name in libraries}


def import_rows(small: Any, large: Any) -> Iterator[Row]:
    names: dict[str, Any] = {
        "ours": ol.from_dlpack,
        "numpy": np.from_dlpack,
        "torch": to_torch,
        "tvm": tvm_ffi.from_dlpack,
    }
    peers = {"numpy": "numpy(x)", "torch": "torch(x)", "tvm-ffi": "tvm(x)"}
    sources: dict[str, tuple[Any, dict[str, float]]] = {
        "ndarray": (small, {"best": 2}),
        "ndarray of 64 MiB, rank 4": (large, {"best": 2}),
        "torch tensor": (torch.from_numpy(small), {"numpy": 4}),
        "torch tensor of 64 MiB, rank 4": (torch.from_numpy(large), {"numpy": 4}),
        "complex torch tensor": (torch.ones(8, dtype=torch.complex64), {}),
        "torch Parameter": (torch.nn.Parameter(torch.ones(8), requires_grad=False), {}),
        "tvm-ffi tensor": (tvm_ffi.from_dlpack(small), {}),
    }
    for title, (source, targets) in sources.items():
        given = names | {"x": source}
        yield Row(f"from_dlpack({title})", "ours(x)", peers, given, targets, same_through_dlpack)
    given = names | {"x": pyarrow.array(small.ravel())}
    yield Row("from_dlpack(pyarrow array)", "ours(x)", {"numpy": "numpy(x)"}, given)


def export_rows(small: Any, large: Any) -> Iterator[Row]:
    consumers: dict[str, tuple[Any, Any, dict[str, float]]] = {
        "np.from_dlpack(v)": (np.from_dlpack, small, {"numpy": 0.7}),
        "np.from_dlpack(v), 64 MiB, rank 4": (np.from_dlpack, large, {"numpy": 0.7}),
        "torch.from_dlpack(v)": (to_torch, small, {}),
        "tvm_ffi.from_dlpack(v)": (tvm_ffi.from_dlpack, small, {}),
    }
    for title, (take, array, targets) in consumers.items():
        names = {"take": take, "a": array, "v": ol.to_variable(array), "t": torch.from_numpy(array)}
        peers = {"numpy": "take(a)", "torch": "take(t)"}
        yield Row(title, "take(v)", peers, names, targets, same_through_dlpack)


def extension_rows(small: Any) -> Iterator[Row]:
    modules = build_keepers()

    names = {name: module.keep for name, module in modules.items()}
    tensor = torch.from_numpy(small)

    def row(title: str, value: Any, ours: str, peers: list[str], targets: dict[str, float]) -> Row:
        def kept_the_array(*_: Any) -> None:
            np.testing.assert_equal(modules[ours].address(), small.ctypes.data)
            np.testing.assert_equal(modules[peers[0]].address(), small.ctypes.data)

        calls = {peer: f"{peer}(x)" for peer in peers}
        return Row(title, f"{ours}(x)", calls, names | {"x": value}, targets, kept_the_array)

    both = ["nanobind", "pybind11"]
    yield row("C keeps an ndarray", small, "onloan", both, {"nanobind": 2})
    yield row("C keeps a torch tensor", tensor, "onloan", both, {})
    for kind, value in {"an ndarray": small, "a torch tensor": tensor}.items():
        title = f"the nanobind caster keeps {kind}"
        yield row(title, value, "nanobind_caster", ["nanobind"], {"nanobind": 1.5})
    yield row("the pybind11 caster keeps an ndarray", small, "pybind11_caster", ["pybind11"], {})


def queue_rows() -> Iterator[Row]:
    for title, size in {"4 KiB": 1 << 10, "256 KiB": 1 << 16, "16 MiB": 1 << 22}.items():
        names = {"to": ol.zeros(size), "of": ol.ones(size)}
        peers = {"blocking": "to.copy_(of)"}
        queued = "to.copy_(of, non_blocking=True).wait_to_read() or to"
        yield Row(f"a queued copy and its wait, {title}", queued, peers, names, is_comparable=False)


def rows() -> Iterator[Row]:
    small = np.random.default_rng(0).random((32, 64), "f4")
    large = np.zeros((64, 4, 256, 256), "f4")
    yield from import_rows(small, large)
    yield from export_rows(small, large)
    yield from extension_rows(small)
    yield from queue_rows()
