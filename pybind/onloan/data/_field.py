"""The description of one leaf of a batch."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import _core


def _private_copy(name: str, value: ArrayLike) -> _core.Variable:
    try:
        return _core.to_variable(value, zero_copy=False, place=_core.CPUPlace()).detach()
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None


def _read_only(variable: _core.Variable) -> np.ndarray[Any, Any]:
    """On `bytes`, so that nobody can make it writable, and no place's statistics count it."""
    return np.frombuffer(variable.numpy().tobytes(), variable.dtype).reshape(variable.shape)


def _number(name: str, value: Any) -> Any:
    variable = _private_copy(name, value)
    if variable.ndim:
        raise ValueError(f"{name} must be one number, not of shape {variable.shape}")
    return variable.item()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Field:
    """What is done to one leaf of every sample. All of it happens in one pass.

    dtype: convert to this. By default the samples' own, or float32 with `mean` or `std`.
    axes: transpose each sample.
    order: "C" lays the batch out in C order; "K" keeps the samples' own order in memory.
    mean, std: `(x - mean) / std`. They broadcast against a sample as it is given, before `axes`.
    pad: samples may differ in shape, and each is filled at the end with this value.
    length: pad the first axis to exactly this; a longer sample raises.
    mask: also give int64 ones where there is data along the first axis. A string names that entry
        of the enclosing dict; True makes the leaf a pair.
    fill: the value for missing ones, as in `to_variable`.
    """

    dtype: DTypeLike | None = None
    _: dataclasses.KW_ONLY
    axes: Sequence[int] | None = None
    order: Literal["C", "K"] = "C"
    mean: ArrayLike | None = None
    std: ArrayLike | None = None
    pad: complex | None = None
    length: int | None = None
    mask: str | bool | None = None
    fill: complex | None = None

    def __post_init__(self) -> None:
        assign = functools.partial(object.__setattr__, self)
        if self.dtype is not None:
            assign("dtype", _core.empty(0, self.dtype, place=_core.CPUPlace()).dtype)
        if self.axes is not None:
            assign("axes", tuple(map(operator.index, self.axes)))
        if self.order not in ("C", "K"):
            raise ValueError(f'order must be "C" or "K", not {self.order!r}')
        for name in ("mean", "std"):
            if (value := getattr(self, name)) is not None:
                assign(name, _read_only(_private_copy(name, value)))
        for name in ("pad", "fill"):
            if (value := getattr(self, name)) is not None:
                assign(name, _number(name, value))
        if self.length is not None and operator.index(self.length) < 1:
            raise ValueError(f"length must be at least 1, not {self.length}")
        if not isinstance(self.mask, str | bool | None):
            raise TypeError(f"mask must be a name or True, not {self.mask!r}")
        # In the order in which pybind/data/field.c reads them.
        layout = self.dtype, self.axes, self.order == "K"
        padding = self.pad, self.length, self.mask not in (None, False)
        assign("_arguments", (*layout, self.mean, self.std, *padding, self.fill))

    def _given(self) -> dict[str, Any]:
        given = {entry.name: getattr(self, entry.name) for entry in dataclasses.fields(self)}
        given["order"] = None if self.order == "C" else self.order
        return {
            name: value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in given.items()
            if value is not None
        }

    def __repr__(self) -> str:
        return f"Field({', '.join(f'{name}={value!r}' for name, value in self._given().items())})"

    # By the text, under which a `pad` of NaN equals itself.
    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) if isinstance(other, Field) else NotImplemented

    def __hash__(self) -> int:
        return hash(repr(self))

    def __reduce__(self) -> Any:
        return functools.partial(Field, **self._given()), ()
