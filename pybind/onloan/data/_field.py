"""The description of one leaf of a batch."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from numbers import Number
from typing import Any, ClassVar, Literal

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


def _choice(name: str, value: Any, choices: tuple[Any, ...]) -> int:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")
    return choices.index(value)


def flag(name: str, value: bool) -> bool:
    """Refuses a string, since "False" from a command line would count as true."""
    if not isinstance(value, Number | np.bool_ | None):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _lengths(length: Any, count: int) -> tuple[int, ...] | None:
    """One for each padded axis, with 0 for the longest."""
    if length is None:
        return None
    lengths = length if isinstance(length, tuple) else (length,) * count
    if len(lengths) != count:
        raise ValueError(f"length has {len(lengths)} sizes, but pad_axes has {count} axes")
    if any(size is not None and size < 1 for size in lengths):
        raise ValueError(f"length must be at least 1, not {length}")
    return tuple(size or 0 for size in lengths)


def _integers(value: Any) -> Any:
    """An int, None, or a tuple of those."""
    if np.ndim(value):
        return tuple(map(_integers, value))
    return None if value is None else operator.index(value)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Field:
    """What is done to one array of every sample. All of it happens in one pass.

        Field("float32", axes=(2, 0, 1), mean=[124, 116, 104], std=58)  # an HWC image to CHW
        Field("int64", pad=0, side="left")  # tokens

    Every argument refers to a sample as it is given, and `axes` is applied last.

    dtype: convert to this. By default the samples' own, or float32 with `mean` or `std`.
    axes: transpose each sample.
    order: "C" lays the batch out in C order; "K" keeps the samples' own order in memory.
    mean, std: `(x - mean) / std`. They broadcast against a sample.
    fill: the value for missing ones, as in `to_variable`.
    pad: samples may differ along `pad_axes`, and this value fills what each lacks.
    pad_axes: that axis, or those axes.
    length: one size for all padded axes, or a tuple with a size or None for each. None is the
        longest sample's, rounded up to `multiple`.
    side: where the padding goes: "right", "left" or "center".
    truncate: the end that is cut from a sample beyond `length`: "right" or "left". None raises.
    mask: also give ones of `mask_dtype` where there is data along the padded axes. A string adds
        an entry of that name to the batch's dict; True gives a pair of the values and the mask.
    offsets: join the samples along their first axis, with no padding, and also give the n + 1
        offsets at which they begin and end. Named as `mask` is.
    optional: the key may be absent from all samples.
    """

    dtype: DTypeLike | None = None
    _: dataclasses.KW_ONLY
    axes: Sequence[int] | None = None
    order: Literal["C", "K"] = "C"
    mean: ArrayLike | None = None
    std: ArrayLike | None = None
    fill: complex | None = None
    pad: complex | None = None
    pad_axes: int | Sequence[int] = 0
    length: int | Sequence[int | None] | None = None
    multiple: int = 1
    side: Literal["right", "left", "center"] = "right"
    truncate: Literal["right", "left"] | None = None
    mask: str | bool | None = None
    mask_dtype: DTypeLike = "int64"
    offsets: str | bool | None = None
    optional: bool = False

    _compiled: ClassVar[object] = None
    _companion: ClassVar[str | bool | None] = None  # the mask or the offsets
    _pad_axes: ClassVar[tuple[int, ...]] = (0,)
    _lengths: ClassVar[tuple[int, ...] | None] = None

    def __post_init__(self) -> None:
        assign = functools.partial(object.__setattr__, self)
        for name in ("dtype", "mask_dtype"):
            if (value := getattr(self, name)) is not None:
                assign(name, _core.empty(0, value, place=_core.CPUPlace()).dtype)
        if self.axes is not None:
            assign("axes", tuple(map(operator.index, self.axes)))
        for name in ("pad_axes", "length", "multiple"):
            assign(name, _integers(getattr(self, name)))
        for name in ("mean", "std"):
            if (value := getattr(self, name)) is not None:
                assign(name, _read_only(_private_copy(name, value)))
        for name in ("pad", "fill"):
            if (value := getattr(self, name)) is not None:
                assign(name, _number(name, value))
        for name in ("mask", "offsets"):
            if not isinstance(value := getattr(self, name), str | bool | None):
                raise TypeError(f"{name} must be a name or True, not {value!r}")
        assign("optional", flag("optional", self.optional))
        companions = [value for value in (self.mask, self.offsets) if value not in (None, False)]
        if len(companions) > 1:
            raise ValueError("samples with offsets have no padding, so they take no mask")
        assign("_companion", next(iter(companions), None))
        assign("_pad_axes", self.pad_axes if isinstance(self.pad_axes, tuple) else (self.pad_axes,))
        assign("_lengths", _lengths(self.length, len(self._pad_axes)))
        assign("_compiled", self._compile())

    def _compile(self) -> object:
        """The arguments are in the order in which pybind/data/field.c reads them."""
        values = self.dtype, self.axes, _choice("order", self.order, ("C", "K"))
        numbers = self.mean, self.std, self.fill, self.pad
        sides = (
            _choice("side", self.side, ("right", "left", "center")) + 1,
            _choice("truncate", self.truncate, (None, "right", "left")),
        )
        padding = self._pad_axes, self._lengths, self.multiple, *sides
        companion = self.mask_dtype, self.offsets not in (None, False), self._companion
        return _core.compile_field(*values, *numbers, *padding, *companion)

    def _given(self) -> dict[str, Any]:
        given = {}
        for entry in dataclasses.fields(self):
            value = getattr(self, entry.name)
            value = value.tolist() if isinstance(value, np.ndarray) else value
            if value is not None and (entry.default is None or value != entry.default):
                given[entry.name] = value
        return given

    def __repr__(self) -> str:
        return f"Field({', '.join(f'{name}={value!r}' for name, value in self._given().items())})"

    # By the text, under which a `pad` of NaN equals itself.
    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other) if isinstance(other, Field) else NotImplemented

    def __hash__(self) -> int:
        return hash(repr(self))

    def __reduce__(self) -> Any:
        return functools.partial(Field, **self._given()), ()
