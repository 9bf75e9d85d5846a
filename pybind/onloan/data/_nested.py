"""Rows that are ragged inside, such as a document's sentences.

Take the rows [[1, 2], [3]] and [[4]], padded along both axes. Their inner lists are numbered 0, 1
and 2. Padding those numbers as the field says gives [[0, 1], [2, absent]], where `absent` is the
number of an empty list. One gather of these four gives a (4, 2) batch, which is then seen as
(2, 2, 2). So the values are read and written once, under the rules for any other padding.
"""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import CPUPlace, Place, Variable
from . import _lists
from ._field import Field

Indices = NDArray[np.int64]


def _gather(rows: object, field: Field, indices: Indices, numbers: Indices) -> Indices:
    batch = _core.gather_batch(rows, field, indices.tobytes(), numbers.tobytes(), CPUPlace(), False)
    values: Indices = batch.numpy()
    return values


class _Level:
    """Lists of lists. The row after the last is empty."""

    def __init__(self, lists: _lists.Lists, field: Field, axis: int, length: int | None) -> None:
        starts, ends, firsts, positions = zip(*lists.bounds, _lists.empty_rows(1), strict=True)
        self._int64 = Field("int64")
        self._starts, self._ends = (
            _core.open_rows(x, self._int64, False, True)[0] for x in (starts, ends)
        )
        self._chunk_ends = np.cumsum([*map(len, starts)])
        self._shifts = np.subtract(positions, firsts)
        self._absent, self._axis, self.is_padded = lists.size, axis, length is not None
        self._absent_item = sum(map(len, lists.items))
        self._field = Field(pad=-1)
        if length is not None:
            cut = field.truncate if length else None
            options: Any = {"multiple": field.multiple, "side": field.side, "truncate": cut}
            self._field = Field(pad=-1, length=length or None, **options)

    def spread(self, indices: Indices, numbers: Indices) -> Indices:
        """For each of those lists, a row with the numbers of its items."""
        starts = _gather(self._starts, self._int64, indices, numbers)
        lengths = _gather(self._ends, self._int64, indices, numbers) - starts
        if not self.is_padded and len(own := np.unique(lengths[indices != self._absent])) > 1:
            raise ValueError(
                f"lists of {own[0]} and of {own[-1]} items lie along axis {self._axis}; "
                "add that axis to the field's pad_axes"
            )
        counting = _core.open_rows((np.arange(lengths.max(initial=0)),), None, True, True)[0]
        zeros = _lists.empty_rows(len(indices))[0]
        prefixes = _core.group_rows(counting, ((zeros, _lists.vector(lengths), 0, 0),))
        chosen = _gather(prefixes, self._field, np.arange(len(indices)), numbers)
        starts += self._shifts[np.searchsorted(self._chunk_ends, indices, "right")]
        return np.where(chosen < 0, self._absent_item, chosen + starts[:, None])


class Nested:
    """A reader, as `_rows.open_reader` gives one."""

    def __init__(self, levels: list[_lists.Lists], field: Field, lengths: dict[int, int]) -> None:
        depth = len(levels) - 1
        self._field, self._padded = field, sorted(lengths)
        self._levels = [_Level(x, field, at, lengths.get(at)) for at, x in enumerate(levels[:-1])]
        inner = {axis - depth: size or None for axis, size in lengths.items() if axis >= depth}
        self._inner = dataclasses.replace(
            field,
            axes=None,
            order="C",
            pad_axes=tuple(inner),
            length=tuple(inner.values()),
            truncate=field.truncate if any(inner.values()) else None,
        )
        self._rows, self.has_copy = _lists.group(levels[-1], self._inner, _lists.empty_rows(1))

    def __call__(self, indices: bytes, numbers: bytes, place: Place | None, queues: bool) -> Any:
        chosen, named = _lists.as_array(indices), _lists.as_array(numbers)
        shape = [len(chosen)]
        for level in self._levels:
            chosen = level.spread(chosen, named)
            shape.append(chosen.shape[1])
            chosen, named = chosen.ravel(), named.repeat(shape[-1])
        leaf = _core.gather_batch(
            self._rows, self._inner, chosen.tobytes(), named.tobytes(), place, queues
        )
        values, *mask = (x.reshape(*shape, *x.shape[1:]) for x in _as_tuple(leaf))
        axes = self._resolve_axes(values.ndim - 1)
        values = self._transpose(values, axes, self._field.order == "C")
        if not mask:
            return values
        order = [self._padded.index(axis) for axis in axes if axis in self._padded]
        return values, self._transpose(self._drop_unpadded_axes(mask[0]), order, True)

    def _resolve_axes(self, rank: int) -> list[int]:
        axes = range(rank) if self._field.axes is None else self._field.axes
        resolved = [axis + rank * (axis < 0) for axis in axes]
        if sorted(resolved) != list(range(rank)):
            raise ValueError(f"axes={axes} don't match samples of rank {rank}")
        return resolved

    @staticmethod
    def _transpose(batch: Variable, axes: list[int], is_c_order: bool) -> Variable:
        view = batch.transpose(0, *(axis + 1 for axis in axes))
        return view.contiguous() if is_c_order else view

    def _drop_unpadded_axes(self, mask: Variable) -> Variable:
        unpadded = tuple(1 + at for at, level in enumerate(self._levels) if not level.is_padded)
        if not unpadded:
            return mask
        values = mask.to(CPUPlace()).numpy()
        widest = values.max(unpadded, keepdims=True, initial=0)
        if (values != widest).any():
            raise ValueError(
                f"a mask without axis {unpadded[0] - 1} can't show that the lists along it differ "
                "in length; add that axis to the field's pad_axes"
            )
        return _core.to_variable(widest.squeeze(unpadded), zero_copy=False, place=mask.place)


def _as_tuple(leaf: Any) -> tuple[Variable, ...]:
    return leaf if type(leaf) is tuple else (leaf,)


def open_nested(values: list[Any], field: Field | None) -> Nested | None:
    """None unless the field pads an axis that lists inside a row lie along."""
    if field is None or field.pad is None or field._pad_axes == (0,):
        return None
    rank = max(map(_lists.rank_of, values))
    axes = [axis + rank * (axis < 0) for axis in field._pad_axes]
    if len(set(axes)) < len(axes) or not 0 <= min(axes) <= max(axes) < rank:
        return None  # the gather refuses them
    levels: list[_lists.Lists] = []
    for depth in range(max(axes) + 1):
        splits = depth < max(axes)
        if not (lists := _lists.open_lists(values, field, splits_items=splits, depth=depth)):
            break
        levels.append(lists)
        values = lists.items
    lengths = dict(zip(axes, field._lengths or [0] * len(axes), strict=True))
    return Nested(levels, field, lengths) if len(levels) > 1 else None
