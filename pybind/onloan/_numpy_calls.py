"""NumPy's ufuncs and functions on Variables, for the calls that onloan has no operator for."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from ._core import DevicePlace, Variable, read_values
from ._numpy_functions import FOR_GRADIENTS, IN_ONLOAN, run_as_for_arrays

_READ_NO_VALUES = {np.empty_like, np.zeros_like, np.ones_like, np.full_like}
_WRITE_IN_PLACE = {np.copyto, np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal}


def _as_array(value: object, *, written: bool = False) -> object:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; pass its .filled() values")
    if not isinstance(value, Variable):
        return value
    if written and value.readonly:  # ufunc.at doesn't look at the flag
        raise ValueError("the destination is read-only; write to a clone() of it")
    # numpy() refuses device memory, which read_values would fetch.
    return value.numpy() if written or isinstance(value.place, DevicePlace) else read_values(value)


def _as_arrays(value: Any, writable: bool) -> Any:
    """The value with an array for each Variable in it. A function may write to it, or view it."""
    if isinstance(value, Variable):
        return _as_array(value, written=writable and not value.readonly)
    if type(value) in (list, tuple, deque):
        return type(value)(_as_arrays(item, writable) for item in value)
    return value


def _any_needs_gradient(values: Iterable[object]) -> bool:
    for value in values:
        if isinstance(value, Variable) and not value.stop_gradient:
            return True
        if isinstance(value, (list, tuple, deque)) and _any_needs_gradient(value):
            return True
    return False


def _should_have_gradient(result: object) -> bool:
    """Whether it holds real or complex numbers that are outside the graph."""
    if isinstance(result, (list, tuple)):
        return any(map(_should_have_gradient, result))
    if isinstance(result, (np.ndarray, np.generic)):
        return result.dtype.kind not in "biu"
    return isinstance(result, (float, complex))


def _refusal(name: str) -> TypeError:
    return TypeError(
        f"onloan has no gradient for this call of np.{name}, and a Variable needs one. "
        "Use onloan's operators, or pass the Variable's detach()"
    )


def run_ufunc(
    recording: bool, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any
) -> Any:
    """Run the call on arrays that share the Variables' memory, unless that loses a gradient."""
    outputs = options.get("out", ())
    written = inputs[:1] if method == "at" else outputs
    traced = recording and _any_needs_gradient((*inputs, *options.values()))
    name = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
    arrays = [_as_array(value, written=method == "at" and not i) for i, value in enumerate(inputs)]
    if traced and _should_have_gradient([_as_array(out) for out in written]):
        raise _refusal(name)
    options = {keyword: _as_array(value) for keyword, value in options.items()}
    if outputs:
        options["out"] = tuple(_as_array(out, written=True) for out in outputs)
    result = getattr(ufunc, method)(*arrays, **options)
    if traced and _should_have_gradient(result):
        raise _refusal(name)
    results = result if isinstance(result, tuple) else (result,)
    if outputs:
        results = tuple(
            new if out is None else out for out, new in zip(outputs, results, strict=True)
        )
    return results if isinstance(result, tuple) else results[0]


def _attempt(function: Callable[..., Any], inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    try:
        return function(*inputs, **options)
    except TypeError:  # NumPy takes dtypes and arguments that onloan doesn't
        return NotImplemented


def run_function(
    recording: bool,
    function: Callable[..., Any],
    types: Collection[Any],
    inputs: tuple[Any, ...],
    options: dict[str, Any],
    /,
) -> Any:
    """Run onloan's form of the function, or else NumPy's unless that loses a gradient."""
    for kind in types:
        if kind is not Variable and kind.__array_function__ is not np.ndarray.__array_function__:
            return NotImplemented
    out = options.get("out") if options else None
    ours = IN_ONLOAN.get(function)
    if ours and out is None and (result := _attempt(ours, inputs, options)) is not NotImplemented:
        return result
    traced = (
        recording
        and function not in _READ_NO_VALUES
        and _any_needs_gradient((*inputs, *options.values()))
    )
    if traced and (function in _WRITE_IN_PLACE or _should_have_gradient(_as_arrays(out, False))):
        raise _refusal(function.__name__)
    if out is None:
        ours = FOR_GRADIENTS.get(function) if traced else None
    if ours and (result := _attempt(ours, inputs, options)) is not NotImplemented:
        return result
    inputs = _as_arrays(inputs, not traced)
    options = {key: _as_arrays(value, key == "out" or not traced) for key, value in options.items()}
    result = run_as_for_arrays(function, *inputs, **options)
    if traced and _should_have_gradient(result):
        raise _refusal(function.__name__)
    return out if out is not None and result is options["out"] else result
