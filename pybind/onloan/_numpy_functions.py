"""NumPy's functions that onloan has under another name, and that therefore keep gradients.

Each has NumPy's signature, and returns NotImplemented for a call that only NumPy can serve.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core
from ._core import Variable, to_variable

# NumPy's own code for these uses nothing but a Variable's attributes, methods and subscripts.
_USE_METHODS: list[Any] = [
    *(np.shape, np.ndim, np.size),
    *(np.sum, np.mean, np.max, np.min, np.amax, np.amin, np.argmax, np.clip),
    *(np.transpose, np.squeeze, np.swapaxes, np.moveaxis, np.rollaxis, np.flip),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit),
]


_ANY_ARRAY = np.empty(0)


def run_as_for_arrays(function: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
    """NumPy's own code for the function, which doesn't ask the arguments again."""
    # A function that was given `like` asks nobody else, and NumPy 1.26's arrays can't run it.
    if not hasattr(function, "__wrapped__"):
        return function(*inputs, **options)
    return _ANY_ARRAY.__array_function__(function, (np.ndarray,), inputs, options)


def _reshape(
    a: Variable, /, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None
) -> Any:
    if order not in ("C", "F", None) or copy is False:
        return NotImplemented
    shape = newshape if shape is None else shape
    result = a.T.reshape(np.atleast_1d(shape)[::-1]).T if order == "F" else a.reshape(shape)
    return result.clone() if copy else result


def _ravel(a: Variable, order: Any = "C") -> Any:
    return a.ravel(order) if order in ("C", "F") else NotImplemented


def _copy(a: Variable, order: Any = "K", subok: bool = False) -> Any:
    return a.copy("F" if order == "F" else "C")


def _expand_dims(a: Variable, axis: Any) -> Variable:
    return a.reshape(np.expand_dims(np.broadcast_to(False, a.shape), axis).shape)


def _broadcast_to(array: Variable, shape: Any, subok: bool = False) -> Variable:
    return array.broadcast_to(shape)


def _concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    if out is not None or not _can_cast(arrays, dtype, casting):
        return NotImplemented
    if axis is None:
        arrays, axis = [_with_rank(array, 1).reshape(-1) for array in arrays], 0
    return _core.concat(arrays, axis, dtype=dtype)


def _stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    if out is not None or not _can_cast(arrays, dtype, casting):
        return NotImplemented
    return _core.stack(arrays, axis, dtype=dtype)


def _can_cast(arrays: Any, dtype: Any, casting: Any) -> bool:
    """Whether onloan's conversion is allowed, and gives NumPy's values."""
    if casting != "same_kind":
        return False
    return dtype is None or all(np.can_cast(_dtype_of(array), dtype, casting) for array in arrays)


def _dtype_of(value: Any) -> np.dtype[Any]:
    return value.dtype if isinstance(value, Variable) else np.asarray(value).dtype


def _with_rank(value: Any, ndim: int) -> Variable:
    variable = value if isinstance(value, Variable) else to_variable(value)
    return variable.reshape((1,) * (ndim - variable.ndim) + variable.shape)


def _vstack(tup: Any, **options: Any) -> Any:
    return _concatenate([_with_rank(array, 2) for array in tup], 0, **options)


def _hstack(tup: Any, **options: Any) -> Any:
    arrays = [_with_rank(array, 1) for array in tup]
    return _concatenate(arrays, 0 if arrays[0].ndim == 1 else 1, **options)


def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    return _core.take(a, indices, axis, out) if mode == "raise" else NotImplemented


def _where(condition: Any, /, *choices: Any) -> Any:
    return _core.where(condition, *choices) if len(choices) == 2 else NotImplemented


_Table = dict[Callable[..., Any], Callable[..., Any]]

IN_ONLOAN: _Table = {
    **{function: functools.partial(run_as_for_arrays, function) for function in _USE_METHODS},
    np.reshape: _reshape,
    np.expand_dims: _expand_dims,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.take: _take,
    np.where: _where,
}

# Libraries call these to get an ndarray of any input, so NumPy serves them if it can.
FOR_GRADIENTS: _Table = {
    np.ravel: _ravel,
    np.copy: _copy,
    np.broadcast_to: _broadcast_to,
    np.vstack: _vstack,
    np.hstack: _hstack,
}
