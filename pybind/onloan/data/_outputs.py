"""What `output=` makes of a Variable."""

from collections.abc import Callable
from typing import Any, Literal

from .._core import Variable
from .._peers import torch

Function = Callable[[Variable], Any]
Output = Literal["variable", "numpy", "torch"] | Function


def output_function(output: Output) -> Function | None:
    if output == "variable":
        return None
    if output == "numpy":
        return Variable.numpy
    if output == "torch":
        return torch.from_variable()
    if callable(output):
        return output
    raise ValueError(f'output must be "variable", "numpy", "torch" or a function, not {output!r}')
