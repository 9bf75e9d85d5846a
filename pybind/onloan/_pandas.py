"""Finds the arrays inside pandas' containers, for pybind/convert/pandas.c.

pandas has no public way to reach a nullable column's values and mask, or a frame's blocks, without
a copy or a Series for each column. So this reads `_mgr`, `_data` and `_mask`, as PyArrow does.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The columns' positions; their values, as an ndarray or Arrow data; a mask; and categories.
Part = tuple[Any, Any, Any, Any]
# The rank, the rows and the columns; the columns' names; and the parts.
Description = tuple[int, int, int, Any, list[Part]]


class _UnsupportedError(Exception):
    """Its argument is the remedy."""


def _require_numbers(array: NDArray[Any], remedy: str) -> NDArray[Any]:
    if array.dtype.kind in "OMmSUT" or array.dtype.char in "gG":
        raise _UnsupportedError(remedy)
    return array


def _split_objects(pandas: Any, values: NDArray[Any], target: str) -> tuple[Any, Any, None]:
    """Decimals are objects in pandas, and so is a Parquet file's column of them."""
    if len(values) and isinstance(values[0], (list, np.ndarray)):
        raise _UnsupportedError("convert its .tolist() alone, if its rows have one length")
    if pandas.api.types.infer_dtype(values, skipna=True) != "decimal":
        raise _UnsupportedError("drop it, or convert it with astype")
    if target != "float":
        raise _UnsupportedError("its decimals would be rounded, so allow that with a float dtype")
    mask = pandas.isna(values)
    return np.where(mask, 0, values).astype(np.float64), mask, None


def _split(pandas: Any, values: Any, target: str) -> tuple[Any, Any, Any]:
    """The values, the mask and the categories of a column, or of a block of plain numbers."""
    remedy = "drop it, or encode it as numbers"
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "O":
            return _split_objects(pandas, values, target)
        return _require_numbers(values, remedy), None, None
    arrays = pandas.arrays
    if isinstance(values, (arrays.IntegerArray, arrays.FloatingArray, arrays.BooleanArray)):
        return values._data, values._mask, None
    if isinstance(values, pandas.Categorical):
        categories = np.asarray(values.categories) if len(values.categories) else np.empty(0)
        return values.codes, None, _require_numbers(categories, "pass its .cat.codes instead")
    if isinstance(values.dtype, pandas.ArrowDtype):
        return values.__arrow_array__(), None, None
    if hasattr(values.dtype, "units"):
        raise _UnsupportedError("its unit would be lost, so pass its magnitudes")
    if values.dtype.kind not in "biufc":
        raise _UnsupportedError(remedy)
    # A sparse column, or another library's. A NaN there is as much a value as in a plain column.
    dense = _require_numbers(np.asarray(values), remedy)
    has_nulls = values.dtype.na_value is pandas.NA
    return dense, np.asarray(values.isna()) if has_nulls else None, None


def _refusal(name: object, dtype: object, remedy: object) -> TypeError:
    column = "" if name is None else f"column '{name}': "
    return TypeError(f"{column}type {dtype} is not supported; {remedy}")


def _whole(part: Part, target: str) -> NDArray[Any] | None:
    """The part's values, if they need nothing but the conversion of an array."""
    _, values, mask, categories = part
    if (
        not isinstance(values, np.ndarray)
        or categories is not None
        or (mask is not None and mask.any())
        or (target == "integer" and values.dtype.kind == "f")  # an error must name the column
    ):
        return None
    view = values.view()
    view.flags.writeable = False  # a write would reach pandas' lazy copies too
    return view


def _describe_frame(pandas: Any, frame: Any, target: str) -> NDArray[Any] | Description:
    parts: list[Part] = []
    for block in frame._mgr.blocks:
        positions, values = block.mgr_locs.as_array, block.values
        first = 0
        try:
            if isinstance(values, np.ndarray) and values.dtype.kind == "O":
                for first, column in enumerate(values):
                    parts.append((positions[first : first + 1], *_split(pandas, column, target)))
            else:
                parts.append((positions, *_split(pandas, values, target)))
        except _UnsupportedError as remedy:
            raise _refusal(frame.columns[positions[first]], values.dtype, remedy) from None
    if len(parts) == 1 and (whole := _whole(parts[0], target)) is not None:
        return np.asarray(frame) if whole.ndim == 2 else whole[:, None]
    return (2, len(frame), len(frame.columns), frame.columns, parts)


def describe(value: Any, target: str) -> NDArray[Any] | Description | None:
    """An array to convert in the value's stead, or its parts; None if it isn't pandas'.

    `target` is "integer" or "float" if the result's dtype is known to be such.
    """
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return None
    if isinstance(value, pandas.DataFrame):
        return _describe_frame(pandas, value, target)
    if value is pandas.NA:
        return (0, 1, 1, [None], [])
    name, values = None, value
    if isinstance(value, (pandas.Series, pandas.Index)):
        name, values = value.name, value._values
    elif not isinstance(value, pandas.api.extensions.ExtensionArray):
        return None
    elif isinstance(value, pandas.arrays.NumpyExtensionArray):
        values = np.asarray(value)
    try:
        part = (None, *_split(pandas, values, target))
    except _UnsupportedError as remedy:
        raise _refusal(name, value.dtype, remedy) from None
    whole = _whole(part, target)
    return (1, len(value), 1, [name], [part]) if whole is None else whole
