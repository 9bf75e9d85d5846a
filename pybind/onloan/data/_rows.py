"""Readers of numbers: functions from indices to a batch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._core import Place, Variable
from . import _lists
from ._field import Field
from ._nested import open_nested
from ._outputs import Function
from ._sources import is_python_list

# Takes the int64 indices, the numbers by which errors name those rows, the place, and whether the
# batch may be pending. Gives a Variable, or a pair of them.
Reader = Callable[[bytes, bytes, Place | None, bool], Any]


class Opened(NamedTuple):
    read: Reader
    rows: object  # for `_core.gather_batch`; None if they are ragged inside, or lack a pin
    has_copy: bool  # a value had to be converted, so this is worth keeping


def open_reader(values: list[Any], field: Field | None, lasts: bool) -> Opened:
    """For shards end to end."""
    lists, is_python = None, False
    if not isinstance(first := values[0], np.ndarray) or first.dtype.kind == "O" or not first.size:
        is_python = any(map(is_python_list, values))
        if nested := open_nested(values, field):
            return Opened(nested, None, nested.has_copy or is_python)
        lists = _lists.open_lists(values, field)
    if lists:
        rows, has_copy = _lists.group(lists, field)
    else:
        if len(values) > 1:
            refuse_null_lists(values, field)
        inputs = _lists.conversion_inputs(values)
        rows, _, has_copy, lacks_pin = _core.open_rows(inputs, field, False, lasts)
        if lacks_pin and has_copy:  # converting again for each batch would be too slow
            copies = [_copy_if_torch(value) for value in inputs]
            rows = _core.open_rows(tuple(copies), field, False, lasts)[0]
            return Opened(functools.partial(_core.gather_batch, rows, field), rows, False)
        if lacks_pin:
            return Opened(_reopening_reader(inputs, field), None, False)
    return Opened(functools.partial(_core.gather_batch, rows, field), rows, has_copy or is_python)


def refuse_null_lists(shards: list[Any], field: Field | None) -> None:
    """Beside an array, lists are read as one too, and a null list would pass for a row of data."""
    if not _lists.allows_ragged(field):
        return
    for number, shard in enumerate(shards):
        try:
            if not open_nested([shard], field):
                _lists.open_lists([shard], field)
        except ValueError as error:
            raise ValueError(f"shard {number}: {error}") from None


def _copy_if_torch(value: Any) -> Any:
    is_torch = hasattr(value, "untyped_storage")
    return _core.to_variable(value, place=_core.CPUPlace()) if is_torch else value


def _reopening_reader(shards: tuple[Any, ...], field: Field | None) -> Reader:
    """For an older torch's tensors, which may move between batches. A copy could be too large."""
    sizes = np.array([_core.open_rows((shard,), field, False, False)[1] for shard in shards])
    ends = sizes.cumsum()

    def read(indices: bytes, numbers: bytes, place: Place | None, queues: bool) -> Any:
        needed = shards
        if indices and len(shards) > 1:
            wanted = _lists.as_array(indices)
            chosen, inverse = np.unique(ends.searchsorted(wanted, "right"), return_inverse=True)
            skipped = ends[chosen] - sizes[chosen].cumsum()
            needed = tuple([shards[at] for at in chosen.tolist()])
            indices = (wanted - skipped[inverse]).tobytes()
        rows = _core.open_rows(needed, field, False, False)[0]
        return _core.gather_batch(rows, field, indices, numbers, place, False)

    return read


def deliver(leaf: Any, function: Function | None) -> Any:
    """Waits for a leaf, and applies the output's function to it."""
    if type(leaf) is Variable:
        leaf.wait_to_read()
        return function(leaf) if function else leaf
    if type(leaf) is tuple:
        return deliver(leaf[0], function), deliver(leaf[1], function)
    if type(leaf) is dict:  # a decoded struct
        return {key: deliver(value, function) for key, value in leaf.items()}
    return leaf


def collate_nested(samples: Any, field: Field, place: Place, function: Function | None) -> Any:
    """For pybind/data/collate.c. None if no padded axis lies inside the samples' lists."""
    if not (read := open_nested([samples], field)):
        return None
    indices = np.arange(len(samples), dtype=np.int64).tobytes()
    return deliver(read(indices, indices, place, False), function)
