"""Epochs of batches over data that is already arrays."""

import itertools
import operator
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .. import _core
from .._errors import describe_path, in_field
from . import _structure
from ._columns import Column, find_columns
from ._outputs import Function, Output, output_function
from ._workers import find_destination

# Handing a batch to another thread costs tens of microseconds, and saves at most the time that the
# loop spends on the batch before it.
_LEAST_SECONDS_TO_PREFETCH = 100e-6


def _integer(name: str, value: int, least: int, end: int = 2**63) -> int:
    if not least <= (number := operator.index(value)) < end:
        bounds = f"at least {least}" if number < least else f"below {end}"
        raise ValueError(f"{name} must be {bounds}, not {number}")
    return number


def _common_size(columns: list[Column]) -> int:
    if not columns:
        raise ValueError("the data holds no array")
    for column in columns:
        if column.size != columns[0].size:
            raise ValueError(
                f"{describe_path(column.path)} has {column.size} samples, "
                f"but {describe_path(columns[0].path)} has {columns[0].size}"
            )
    return columns[0].size


def _deliver(leaf: Any, function: Function | None) -> Any:
    if type(leaf) is tuple:
        return _deliver(leaf[0], function), _deliver(leaf[1], function)
    leaf.wait_to_read()
    return function(leaf) if function else leaf


class batches:
    """Batches along the first axis of an array, a memory map, a table, or a dict or tuple of those.

    It has a `len`, and each iteration is a new epoch. Every batch is new, contiguous memory.

    fields: one `Field`, or a structure of them that mirrors part of the data's.
    shuffle, seed: an epoch's order depends only on `seed` and its number; see `set_epoch`.
    drop_last: leave out a last batch that isn't full.
    rank, world_size: give this process its share. Ranks get equally many batches, disjoint but for
        the rows that are repeated to even them out.
    prefetch: how many batches onloan's threads gather ahead, without the GIL.
    place, output: as in `collate`.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int,
        fields: Any = None,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        drop_last: bool = False,
        rank: int = 0,
        world_size: int = 1,
        prefetch: int = 2,
        place: _core.Place | None = None,
        output: Output = "variable",
    ) -> None:
        self._batch_size = _integer("batch_size", batch_size, 1)
        self._world_size = _integer("world_size", world_size, 1, 2**31)
        self._rank = _integer("rank", rank, 0, self._world_size)
        self._prefetch = _integer("prefetch", prefetch, 0)
        if seed is None:  # ranks that drew seeds of their own would overlap
            seed = int.from_bytes(os.urandom(8)) if world_size == 1 else 0
        self._seed = _integer("seed", seed, 0, 2**64)
        self._shuffle, self._place, self._output, self._epoch = shuffle, place, output, 0
        output_function(output)  # refuses an unknown one
        if not isinstance(place, _core.Place | None):
            raise TypeError(f"expected a place such as onloan.CPUPlace(), not {place!r}")

        self._columns: list[Column] = []
        self._assemble = find_columns(data, fields, self._columns)
        if self._assemble is next:
            _structure.check_mask(fields)
        self._size = _common_size(self._columns)
        self._rows = -(-self._size // self._world_size)  # of this rank
        if drop_last:
            self._rows -= self._rows % self._batch_size

    def __len__(self) -> int:
        return -(-self._rows // self._batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Give the next iteration this number. They count from 0, and on from here."""
        self._epoch = _integer("epoch", epoch, 0)

    def __iter__(self) -> Iterator[Any]:
        self._epoch += 1
        return self._run_epoch(self._epoch - 1)

    def _start_batch(
        self,
        sources: list[Any],
        epoch: int,
        first_row: int,
        place: _core.Place | None,
        queues: bool,
    ) -> list[Any]:
        """The columns' batches, which may still be pending."""
        count, step = min(self._batch_size, self._rows - first_row), self._world_size
        first = self._rank + first_row * step
        indices = _core.batch_indices(
            self._size, first, step, count, self._shuffle, self._seed, epoch
        )
        leaves = []
        for column, source in zip(self._columns, sources, strict=True):
            try:
                leaves.append(_core.gather_batch(source, indices, column.field, place, queues))
            except Exception as error:
                in_field(error, (column.path, -1))
                raise
        return leaves

    def _run_epoch(self, epoch: int) -> Iterator[Any]:
        place, function = find_destination(self._place, self._output)
        sources = [column.open() for column in self._columns]
        starts = iter(range(0, self._rows, self._batch_size))
        ahead: deque[list[Any]] = deque()
        depth = self._prefetch
        try:
            for _ in range(len(self)):
                for first_row in itertools.islice(starts, max(depth + 1 - len(ahead), 0)):
                    ahead.append(self._start_batch(sources, epoch, first_row, place, depth > 0))
                ready = [self._assemble(iter([_deliver(x, function) for x in ahead.popleft()]))]
                start = time.perf_counter()
                yield ready.pop()  # so that the batch's life is the loop's to decide
                is_busy = time.perf_counter() - start > _LEAST_SECONDS_TO_PREFETCH
                depth = self._prefetch * is_busy
        finally:
            # A traceback may keep this frame, and with it whatever these still hold.
            sources.clear()
            while ahead:
                with suppress(RuntimeError, MemoryError):  # nobody will read these batches
                    [_deliver(leaf, None) for leaf in ahead.pop()]
