"""Columns whose rows are lists, as their items and the bounds of each row."""

import itertools
from collections.abc import Sized
from typing import Any, NamedTuple, cast

import numpy as np

from .. import _core
from .._core import Variable
from ._field import Field
from ._sources import ArrowColumn, StructField, first_item, is_python_list

Bounds = tuple[Variable, Variable, int, int]


class Lists(NamedTuple):
    """The lists of all shards of a column. `bounds` is what `_core.group_rows` takes."""

    items: list[Any]
    bounds: list[Bounds]
    size: int


def rank_of(value: Any) -> int:
    """That of a row."""
    if isinstance(value, ArrowColumn | StructField):
        return value.rank
    item, depth = first_item(value)
    return depth - 1 + len(getattr(item, "shape", ()))


def vector(values: Any) -> Variable:
    return _core.to_variable(values, dtype="int64", place=_core.CPUPlace())


def empty_rows(count: int) -> Bounds:
    zeros = vector([0] * count)
    return zeros, zeros, 0, 0


def _split_python_lists(rows: Any, field: Field, splits_items: bool) -> Any:
    for index, row in enumerate(rows):
        if not isinstance(row, Sized):
            return index
    offsets = vector([0, *itertools.accumulate(map(len, rows))])
    # An empty array still shows its other axes, and its dtype if no row shows more.
    filled = [row for row in rows if len(row) or getattr(row, "ndim", 1) > 1]
    filled = filled or [row for row in rows if not is_python_list(row)]
    items: Any
    if splits_items or not filled or any(map(is_python_list, filled)):
        items = [*itertools.chain.from_iterable(filled)]
    else:
        items = _core.concat(
            filled, place=_core.CPUPlace(), fill=field.fill if _is_masked(filled) else None
        )
    return items, [(offsets[:-1], offsets[1:], 0, len(items))]


def _is_masked(rows: list[Any]) -> bool:
    return any(hasattr(row, "filled") for row in rows)


def _split(value: Any, field: Field | None, splits_items: bool) -> Any:
    """What `_core.open_lists` gives."""
    if isinstance(value, ArrowColumn):
        opened = _core.open_lists(value.capsule)
        if isinstance(opened, tuple) and _core.open_struct(opened[0])[0] is not None:
            raise TypeError("these lists of structs can't be opened; give their field `list`")
        return (ArrowColumn(opened[0]), opened[1]) if isinstance(opened, tuple) else opened
    if isinstance(value, StructField):
        return value.items, cast("Any", _core.open_lists(value.lists.capsule))[1]
    if field and allows_ragged(field) and is_python_list(value) and rank_of(value) > 0:
        return _split_python_lists(value, field, splits_items)
    return None


def allows_ragged(field: Field | None) -> bool:
    return field is not None and (
        field.pad is not None or field.offsets not in (None, False) or field.truncate is not None
    )


def _is_empty(value: Any) -> bool:
    return isinstance(value, ArrowColumn | list | np.ndarray) and len(value) == 0


def open_lists(
    values: list[Any], field: Field | None, *, splits_items: bool = False, depth: int = 0
) -> Lists | None:
    """None if the values are to be read as arrays. With `splits_items`, the items may be ragged."""
    items, bounds, size, position = [], [], 0, 0
    for value in [value for value in values if not _is_empty(value)] or values[:1]:
        opened = _split(value, field, splits_items)
        if type(opened) is int and allows_ragged(field):
            what = f"a list {depth} deep inside a row" if depth else f"row {size + opened}"
            raise ValueError(
                f"{what} is null or a number, and has no length. Drop it, or make it a list, as "
                "column.fill_null([]) does for nulls"
            )
        if not isinstance(opened, tuple):
            return None
        items.append(opened[0])
        for starts, ends, first, count in opened[1]:
            bounds.append((starts, ends, first, position))
            position += count
        size += len(value)
    return Lists(items, bounds or [empty_rows(0)], size)


def conversion_inputs(values: list[Any]) -> tuple[Any, ...]:
    return tuple([value.capsule if type(value) is ArrowColumn else value for value in values])


def group(lists: Lists, field: Field | None, *more: Bounds) -> tuple[object, bool]:
    """Rows for `_core.gather_batch`, and whether anything had to be converted for them."""
    items, _, has_copy, _ = _core.open_rows(conversion_inputs(lists.items), field, True, True)
    return _core.group_rows(items, (*lists.bounds, *more)), has_copy


def as_array(indices: bytes) -> np.ndarray[Any, np.dtype[np.int64]]:
    return np.frombuffer(indices, np.int64)
