"""A column with its field, over any number of shards."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import CPUPlace, Place
from .._peers import Decoded
from . import _structure
from ._field import Field
from ._lists import as_array
from ._rows import Opened, Reader, open_reader, refuse_null_lists
from ._sources import Source
from ._structure import Keys

Indices = NDArray[np.int64]


class Column:
    """Arrays and Arrow data. They are borrowed only while a reader lives; a copy is made once."""

    def __init__(self, sources: list[Source], field: Any, path: Keys) -> None:
        self.sources, self.field, self.path = sources, field, path
        self._kept: Opened | None = None
        self._values: list[Any] = []
        self._selects = False
        for source in sources:
            self._values.append(source.value)
            self._selects |= source.rows is not None

    def open(self, lasts: bool) -> Reader:
        """`lasts` if the user's code may run before the reader is last used."""
        return self._select(self._open(lasts).read)

    def sample(self, rows: list[int]) -> bytes:
        """The numbers in those rows, before the field is applied."""
        if (opened := self._open(False).rows) is None:
            return b""
        read = self._select(functools.partial(_core.gather_batch, opened, None))
        indices = (np.int64(row).tobytes() for row in rows)
        return b"".join(read(index, index, CPUPlace(), False).tobytes() for index in indices)

    def _open(self, lasts: bool) -> Opened:
        opened = self._kept or open_reader(self._values, self.field, lasts)
        if opened.has_copy and (lasts or len(self.sources) == 1):
            self._kept = opened
        return opened

    def _select(self, read: Reader) -> Reader:
        if not self._selects:
            return read
        rows = self._join_rows()
        return lambda indices, *rest: read(rows[as_array(indices)].tobytes(), *rest)

    def _join_rows(self) -> Indices:
        joined, start = [], 0
        for source in self.sources:
            rows = np.arange(source.size) if source.rows is None else source.rows
            joined.append(rows + start if start else rows)
            start += source.stored_size
        return joined[0] if len(joined) == 1 else np.concatenate(joined)

    @functools.cached_property
    def _starts(self) -> Indices:
        return np.cumsum([0, *(source.size for source in self.sources)])

    def _by_shard(self, indices: Indices) -> Iterator[tuple[int, Indices]]:
        """Each shard that has some of these ascending indices, and its own numbers for them."""
        owners = self._starts.searchsorted(indices, "right") - 1
        own, first = indices - self._starts[owners], 0
        for shard, count in Counter(owners.tolist()).items():
            yield shard, own[first : first + count]
            first += count


class StoredColumn(Column):
    """Arrays on disk, which are read a batch at a time."""

    def open(self, lasts: bool) -> Reader:
        refuse_null_lists(self._values, self.field)
        readers = [self._block_reader(source, lasts) for source in self.sources]
        firsts = [
            read(np.arange(min(s.size, 1))) for read, s in zip(readers, self.sources, strict=True)
        ]
        open_reader(firsts, self.field, False)  # refuses shards that disagree

        def read(indices: bytes, numbers: bytes, place: Place | None, queues: bool) -> Any:
            unique, inverse = np.unique(as_array(indices), return_inverse=True)
            blocks = [readers[shard](own) for shard, own in self._by_shard(unique)] or firsts
            gather = open_reader(blocks, self.field, True).read
            return gather(inverse.astype(np.int64).tobytes(), numbers, place, queues)

        return read

    def sample(self, rows: list[int]) -> bytes:
        shards = self._by_shard(np.array(rows, np.int64))
        blocks = [self._block_reader(self.sources[at], False)(own) for at, own in shards]
        return b"".join(_core.to_variable(x).tobytes() for x in blocks if x.dtype.kind != "O")

    def _block_reader(self, source: Source, lasts: bool) -> Callable[[Indices], Any]:
        if not source.is_stored:
            read = Column([source], None, self.path).open(lasts)
            return lambda rows: read(rows.tobytes(), rows.tobytes(), CPUPlace(), False)

        def read_block(rows: Indices) -> Any:
            if len(rows) and rows[-1] - rows[0] >= len(rows):
                return np.asanyarray(source.value[rows])
            first = int(rows[0]) if len(rows) else 0
            return np.asanyarray(source.value[first : first + len(rows)])

        return read_block


class ListColumn(Column):
    """Rows as Python's objects. With a Field they are collated, as decoded images are."""

    def open(self, lasts: bool) -> Reader:
        takers = [source.taker() for source in self.sources]

        def read(indices: bytes, numbers: bytes, place: Place | None, queues: bool) -> Any:
            if len(takers) == 1:
                rows = takers[0](as_array(indices))
            else:
                unique, inverse = np.unique(as_array(indices), return_inverse=True)
                found = [row for at, own in self._by_shard(unique) for row in takers[at](own)]
                rows = [found[index] for index in inverse.tolist()]
            if self.field is None or not rows:
                return rows
            return _core.collate(tuple(rows), self.field, place, None, False, _structure)

        return read

    def sample(self, rows: list[int]) -> bytes:
        return b""


def create_column(sources: list[Source], field: Any, is_inherited: bool, path: Keys) -> Column:
    """`is_inherited` if the field is that of a whole container, whose text stays as it is."""
    if field is list:
        return ListColumn(sources, None, path)
    if not (field is None or isinstance(field, Field) or isinstance(sources[0].value, Decoded)):
        raise TypeError(f"expected a Field for this leaf, not {field!r}")
    has_dtype = field is not None and not (field.dtype is field.mean is field.std is None)
    filled = [source for source in sources if source.size] or sources
    kinds = [source.holds_numbers(has_dtype) for source in filled]
    if len(set(kinds)) > 1:
        numbers, other = (sources.index(filled[kinds.index(kind)]) for kind in (True, False))
        raise ValueError(f"shard {numbers} holds numbers, but shard {other} doesn't")
    if isinstance(filled[0].value, Decoded):
        return ListColumn(sources, field, path)
    if not kinds[0] and (field is None or is_inherited):
        return ListColumn(sources, None, path)
    is_stored = any(source.is_stored for source in sources)
    return (StoredColumn if is_stored else Column)(sources, field, path)
