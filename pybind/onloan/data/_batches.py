"""Epochs of batches over data that is already arrays or tables."""

import itertools
import operator
import os
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from .. import _core
from .._peers import torch
from . import _state, _travel
from ._data import Data
from ._field import flag
from ._gather import check_indices
from ._outputs import Output, output_function
from ._sources import keep_stream
from ._workers import find_destination

# Handing a batch to another thread costs tens of microseconds, and saves at most the time that the
# loop spends on the batch before it.
_LEAST_SECONDS_TO_PREFETCH = 100e-6


def _integer(name: str, value: int, least: int, end: int = 2**63) -> int:
    if not least <= (number := operator.index(value)) < end:
        bounds = f"at least {least}" if number < least else f"below {end}"
        raise ValueError(f"{name} must be {bounds}, not {number}")
    return number


class batches:
    """Batches of the rows of an array, a memory map, a table, `Shards`, or a dict or tuple of them.

        for batch in batches({"x": x, "y": y}, 64, {"x": Field("float32")}, shuffle=True):

    Each iteration is a new epoch, and every batch is new, contiguous memory. Columns of text and of
    other objects come as lists. Batches are read ahead, so don't write to the data during an epoch.

    fields: a dict or tuple with a `Field` for each column that needs one, as in `collate`.
    shuffle, seed: an epoch's order depends only on `seed` and its number; see `set_epoch`. With no
        seed, one process draws its own, and several ranks use 0.
    sampler: an iterable of indices, which is iterated anew each epoch. With `batch_size=None` it
        gives whole batches of them. It excludes `shuffle` and ranks.
    drop_last: leave out a last batch that isn't full. No row is then repeated.
    rank, world_size: give this process its share of the rows.
    even: repeat rows so that all ranks get equally many. With False, each row comes exactly once.
    prefetch: how many batches onloan's threads gather ahead, without the GIL.
    place, output: as in `collate`.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int | None,
        fields: Any = None,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        sampler: Iterable[Any] | None = None,
        drop_last: bool = False,
        rank: int = 0,
        world_size: int = 1,
        even: bool = True,
        prefetch: int = 2,
        place: _core.Place | None = None,
        output: Output = "variable",
    ) -> None:
        self._shuffle, self._drop_last = flag("shuffle", shuffle), flag("drop_last", drop_last)
        self._even = flag("even", even)
        if batch_size is None and (sampler is None or drop_last):
            raise ValueError("batch_size=None needs a sampler of whole batches, and no drop_last")
        self._batch_size = 0 if batch_size is None else _integer("batch_size", batch_size, 1)
        self._world_size = _integer("world_size", world_size, 1, 2**31)
        self._rank = _integer("rank", rank, 0, self._world_size)
        if sampler is not None and (shuffle or self._world_size > 1):
            raise ValueError("a sampler chooses the rows, so it excludes shuffle and world_size")
        self._prefetch = _integer("prefetch", prefetch, 0)
        self._has_own_seed = seed is not None
        if seed is None:  # ranks that drew seeds of their own would overlap
            seed = int.from_bytes(os.urandom(6)) if world_size == 1 else 0
        self._seed = _integer("seed", seed, 0, 2**64)
        self._sampler, self._place, self._output = sampler, place, output
        output_function(output)  # refuses an unknown one
        if not isinstance(place, _core.Place | None):
            raise TypeError(f"expected a place such as onloan.CPUPlace(), not {place!r}")

        # Each is an epoch, and the rows of it that all ranks together have delivered.
        self._next = self._reached = 0, 0
        self._is_spent = False
        self._process = os.getpid()
        self._given, self._fields = _travel.map_leaves(data, keep_stream), fields
        self._data = Data(self._given, fields)
        # So that a field that doesn't suit is refused now.
        self._data.start(self._data.open(lasts=False), b"", _core.CPUPlace(), False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_given": _travel.prepare(self._given), "_data": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _data=Data(state["_given"], state["_fields"]))

    def _count_rows(self, start: int) -> int:
        """This rank's, in an epoch that goes on from that position."""
        left, ranks = self._data.size - start, self._world_size
        if not self._even:
            rows = len(range(self._rank, left, ranks))
        else:
            rows = left // ranks if self._drop_last else -(-left // ranks)
        return rows - rows % self._batch_size if self._drop_last else rows

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        if self._sampler is None:
            return -(-self._count_rows(0) // self._batch_size)
        rows, size = len(self._sampler), self._batch_size or 1  # type: ignore[arg-type]
        return rows // size if self._drop_last else -(-rows // size)

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration this epoch, and pass the number on to a sampler.

        If a state of this same epoch has just been loaded, the iteration still resumes there.
        """
        if _integer("epoch", epoch, 0) != self._next[0]:
            self._next = operator.index(epoch), 0
        self._reached = self._next
        samplers: list[Any] = [self._sampler, getattr(self._sampler, "sampler", None)]
        for sampler in samplers:
            if hasattr(sampler, "set_epoch"):  # as torch's DistributedSampler has
                sampler.set_epoch(epoch)
                break

    def _settings(self) -> dict[str, Any]:
        if self._sampler is not None:
            raise TypeError("the sampler decides the order, so save and restore its state instead")
        order = {"shuffle": self._shuffle, "drop_last": self._drop_last, "even": self._even}
        return {"size": self._data.size, **order, "fingerprint": _state.fingerprint(self._data)}

    def state_dict(self) -> dict[str, Any]:
        """Where the loop is, as plain JSON values. At one step, all ranks have the same."""
        epoch, rows = self._reached
        position = {"seed": self._seed, "epoch": epoch, "rows": rows}
        return {"version": _state.VERSION, **position, **self._settings()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from there, with any batch size and number of ranks."""
        seed = {"seed": self._seed} if self._shuffle and self._has_own_seed else {}
        _state.check(state, self._settings() | seed)
        self._seed = state["seed"]
        self._next = self._reached = state["epoch"], state["rows"]

    def __iter__(self) -> Iterator[Any]:
        if self._process != os.getpid() and torch.is_worker():
            raise RuntimeError(
                "these batches were made in another process, so every worker would repeat their "
                "rows. Make them in the worker, with its id as `rank` and num_workers as "
                "`world_size`; or iterate over them with no DataLoader"
            )
        if isinstance(self._sampler, Iterator):
            if self._is_spent:
                raise RuntimeError("the sampler is an iterator, which an earlier epoch has used")
            self._is_spent = True
        epoch, start = self._reached = self._next
        self._next = epoch + 1, 0
        indices = (
            self._order(epoch, start) if self._sampler is None else self._sample(self._sampler)
        )
        return self._run_epoch(indices, epoch, start)

    def _order(self, epoch: int, start: int) -> Iterator[bytes]:
        size, step, rows = self._data.size, self._world_size, self._count_rows(start)
        first, most = start + self._rank, self._batch_size
        for left in range(rows, 0, -most):
            count = most if left > most else left
            yield _core.batch_indices(size, first, step, count, self._shuffle, self._seed, epoch)
            first += most * step

    def _sample(self, sampler: Any) -> Iterator[bytes]:
        """Indices that exist already are all checked before the first batch."""
        size, step = self._data.size, 8 * self._batch_size
        is_listed = isinstance(sampler, list | tuple | range) or hasattr(sampler, "shape")
        chosen: Iterable[bytes]
        if not step:
            chosen = (check_indices(batch, size) for batch in sampler)
            chosen = list(chosen) if is_listed else chosen
        elif is_listed:
            whole = check_indices(sampler, size)
            chosen = (whole[at : at + step] for at in range(0, len(whole), step))
        else:
            indices = iter(sampler)
            lists = iter(lambda: list(itertools.islice(indices, self._batch_size)), [])
            chosen = (check_indices(batch, size) for batch in lists)
        return (batch for batch in chosen if len(batch) == step or not self._drop_last)

    def _run_epoch(self, indices: Iterator[bytes], epoch: int, rows: int) -> Iterator[Any]:
        place, function = find_destination(self._place, self._output)
        data, step = self._data, self._batch_size * self._world_size
        readers = data.open(lasts=True)
        ahead: deque[list[Any]] = deque()
        depth = self._prefetch
        is_finalizing = sys.is_finalizing  # by then, this module's names may be gone
        try:
            while True:
                while len(ahead) <= depth and (chosen := next(indices, None)) is not None:
                    ahead.append(data.start(readers, chosen, place, depth > 0))
                if not ahead:
                    break
                ready = [data.finish(ahead.popleft(), function)]
                rows = min(rows + step, data.size)
                self._reached = epoch, rows
                start = time.perf_counter()
                yield ready.pop()  # so that the batch's life is the loop's to decide
                is_busy = time.perf_counter() - start > _LEAST_SECONDS_TO_PREFETCH
                depth = self._prefetch * is_busy
            self._reached = self._next
        finally:
            # A traceback may keep this frame, and with it whatever these still hold.
            readers.clear()
            while ahead and not is_finalizing():
                with suppress(RuntimeError, MemoryError):  # nobody will read these batches
                    data.finish(ahead.pop(), None)
