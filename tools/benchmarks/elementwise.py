"""Elementwise operators: small and large, contiguous and strided."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from harness import Row, close_values

import onloan as ol

# Over x, y and the mask m. `lib` is onloan, NumPy or torch, and `nn` has what NumPy lacks.
EXPRESSIONS = [
    *(f"x {symbol} y" for symbol in ("+", "-", "*", "/", "**", "==", "!=", "<", "<=", ">", ">=")),
    *("-x", "x * 2.5", "x ** 2", "m & m", "m | m", "~m"),
    *(f"lib.{name}(x)" for name in ("abs", "sqrt", "exp", "log", "tanh")),
    *("lib.maximum(x, y)", "lib.minimum(x, y)", "lib.clip(x, 0.7, 1.2)", "lib.where(m, x, y)"),
    *(f"nn.{name}(x)" for name in ("relu", "sigmoid", "gelu")),
]
FLOOR = {"best": 0.9}


def compare(title: str, expression: str, targets: dict[str, float], **arrays: Any) -> Row:
    """`expression` for each library, on its own kind of tensor over the same memory."""
    libraries: dict[str, tuple[Any, Any, Callable[[Any], Any]]] = {
        "ours": (ol, ol, ol.to_variable),
        "numpy": (np, None, np.asarray),
        "torch": (torch, torch.nn.functional, torch.from_numpy),
    }
    names: dict[str, Any] = {}
    calls = {}
    for library, (lib, nn, convert) in libraries.items():
        if expression.startswith("nn.") and nn is None:
            continue
        own = {name: convert(array) for name, array in arrays.items()}
        text = expression
        if call := re.match(r"(lib|nn)\.(\w+)", expression):
            own["f"] = getattr(lib if call[1] == "lib" else nn, call[2])
            text = "f" + expression[call.end() :]
        names |= {f"{name}_{library}": value for name, value in own.items()}
        calls[library] = re.sub(rf"\b({'|'.join(own)})\b", rf"\1_{library}", text)
    return Row(title, calls.pop("ours"), calls, names, targets, close_values)


def rows() -> Iterator[Row]:
    random = np.random.default_rng(0)

    def values(*shape: int, dtype: str = "f4") -> Any:
        return (random.random(shape, "f4") + 0.5).astype(dtype)

    yield compare("x + y, 16 float32", "x + y", {"numpy": 3}, x=values(16), y=values(16))
    size = 16 << 20
    yield compare("x + y, 64 MiB", "x + y", {"numpy": 2}, x=values(size), y=values(size))

    for label, (height, width) in {"small": (6, 10), "large": (1000, 1000)}.items():
        for layout, step in {"contiguous": 1, "strided": 2}.items():
            x, y = values(2, height, width * step)
            arrays = {"x": x[:, ::step], "y": y[:, ::step], "m": (x > y)[:, ::step]}
            for expression in EXPRESSIONS:
                title = re.sub(r"^(lib|nn)\.", "", expression)
                yield compare(f"{title}, {label} {layout}", expression, FLOOR, **arrays)

    for title, (x, y) in {
        "a row": (values(1000, 1000), values(1000)),
        "a column": (values(1000, 1000), values(1000, 1)),
        "rows of 3": (values(300_000, 3), values(3)),
        "a column beside rows of 10": (values(100_000, 10), values(100_000, 1)),
        "one transposed": (values(1024, 1024), values(1024, 1024).T),
        "both transposed": (values(1024, 1024).T, values(1024, 1024).T),
        "32x64 and a row": (values(32, 64), values(64)),
        "32 Ki elements": (values(1 << 15), values(1 << 15)),
        "float16": (values(1 << 20, dtype="f2"), values(1 << 20, dtype="f2")),
        "float64": (values(1 << 20, dtype="f8"), values(1 << 20, dtype="f8")),
        "int64": (values(1 << 20, dtype="i8"), values(1 << 20, dtype="i8")),
        "uint8 and float32": (values(1 << 20, dtype="u1"), values(1 << 20)),
    }.items():
        yield compare(f"x * y, layouts: {title}", "x * y", FLOOR, x=x, y=y)
    halves = {"x": values(1 << 20, dtype="f2"), "y": values(1 << 20, dtype="f2")}
    yield compare("x + y, float16", "x + y", {"torch": 1}, **halves)
    for name in ("exp", "log", "tanh"):
        wide = values(1 << 20, dtype="f8")
        yield compare(f"{name}(x), layouts: float64", f"lib.{name}(x)", FLOOR, x=wide)
