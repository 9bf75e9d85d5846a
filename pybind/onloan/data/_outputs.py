"""What `output=` makes of a Variable."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, Literal

from .._core import Variable

Function = Callable[[Variable], Any]
Output = Literal["variable", "numpy", "torch"] | Function


@functools.cache
def _torch_output() -> Function:
    from_dlpack = importlib.import_module("torch").from_dlpack

    def to_torch(variable: Variable) -> Any:
        return from_dlpack(variable)

    return to_torch


def output_function(output: Output) -> Function | None:
    if output == "variable":
        return None
    if output == "numpy":
        return Variable.numpy
    if output == "torch":
        return _torch_output()
    if callable(output):
        return output
    raise ValueError(f'output must be "variable", "numpy", "torch" or a function, not {output!r}')
