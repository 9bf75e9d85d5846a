"""One part of one column, of whatever library, and what kind of values it has."""

import array
import numbers
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._peers import Decoded, Selection, datasets, pandas, polars, pyarrow

_TABLES = {"pandas": pandas, "polars": polars, "pyarrow": pyarrow, "datasets": datasets}
_PLAIN = np.ndarray, np.memmap, _core.Variable
_HOLD_THEIR_ROWS = *_PLAIN, list, tuple, range, deque, bytes, bytearray, str, array.array


class ArrowColumn:
    """Arrow data that has been read, and so can be used again even if it came as a stream."""

    def __init__(self, capsule: object, series: Any = None) -> None:
        self.capsule = capsule
        self._series = series  # Polars', which makes its own objects
        self.size, self.rank, self.needs_dtype, self.address = _core.describe_column(capsule)

    def __len__(self) -> int:
        return self.size

    def __reduce__(self) -> Any:
        return _read_arrow, (pyarrow.chunked_array(self.capsule),)

    def taker(self) -> Callable[[list[int]], list[Any]]:
        if self._series is not None:
            return lambda rows: polars.take(self._series, rows)
        column = pyarrow.chunked_array(self.capsule)
        return lambda rows: pyarrow.take(column, rows)


class StructField:
    """One field of a column of lists of structs, as a column of lists."""

    def __init__(self, lists: ArrowColumn, name: str, items: ArrowColumn) -> None:
        self.lists, self.name, self.items = lists, name, items
        self.rank = items.rank + 1 if items.rank >= 0 else -1
        self.needs_dtype = items.needs_dtype

    def __len__(self) -> int:
        return len(self.lists)

    def taker(self) -> Callable[[list[int]], list[Any]]:
        take = self.lists.taker()
        return lambda rows: [row and [x and x[self.name] for x in row] for row in take(rows)]


def _open_structs(column: ArrowColumn, in_lists: bool) -> tuple[Any, list[Any]]:
    names, fields = _core.open_struct(column.capsule)
    if names is not None:
        return names, [*map(ArrowColumn, fields)]
    if (
        in_lists
        and column.rank < 0
        and isinstance(lists := _core.open_lists(column.capsule), tuple)
    ):
        names, items = _open_structs(ArrowColumn(lists[0]), in_lists=False)
        return names, [StructField(column, *pair) for pair in zip(names or (), items, strict=True)]
    return None, []


def _read_arrow(value: Any) -> ArrowColumn:
    series = value if _core.library_of(value) == "polars" else None
    return ArrowColumn(_core.read_column(value), series)


def keep_stream(value: Any) -> Any:
    """A stream may give its data only once."""
    is_stream = type(value) not in _PLAIN and _core.library_of(value) == "arrow"
    return _read_arrow(value) if is_stream and not isinstance(value, Sized) else value


def open_table(value: Any, fields: Any = None) -> Any:
    """A table or a struct as a dict of its columns, and any other value as Source takes it.

    Lists of structs are opened only if `fields` asks something of them, and nothing is for `list`.
    """
    if type(value) in _PLAIN:
        names = value.dtype.names
        return {name: value[name] for name in names} if names and fields is not list else value
    if isinstance(value, Selection):
        inner = open_table(value.column, fields)
        if isinstance(inner, dict):
            return {name: Selection(column, value.rows) for name, column in inner.items()}
        return Selection(inner, value.rows)
    names, library = None, _core.library_of(value)
    if library in _TABLES:
        names, opened = _TABLES[library].open_table(value)
        if names is None and opened is not value:
            return open_table(opened, fields)
    elif not library and hasattr(value, "keys") and not isinstance(value, Mapping):
        return {key: value[key] for key in sorted(value.keys())}  # such as a Zarr group
    if names is None and library in ("arrow", "polars"):
        value = _read_arrow(value)
    if isinstance(value, ArrowColumn) and fields is not list:
        names, opened = _open_structs(value, in_lists=fields is not None)
    if names is None:
        return value
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}")
    return dict(zip(names, opened, strict=True))


def is_python_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (type(value) is np.ndarray and value.dtype == object)


def _is_missing(item: Any) -> bool:
    return item is None or pandas.is_na(item) or (type(item) is float and item != item)


def first_item(value: Any, depth: int = 0) -> tuple[Any, int]:
    """The first thing in nested lists that is neither a list nor missing, and how deep it lies."""
    if not is_python_list(value) or depth > 64:
        return value, depth
    deepest = depth + 1
    for item in value if getattr(value, "ndim", 1) else ():
        found, below = (None, 0) if _is_missing(item) else first_item(item, depth + 1)
        if found is not None:
            return found, below
        deepest = max(deepest, below)
    return None, deepest


def _holds_numbers(value: Any, has_dtype: bool) -> bool:
    if type(value) in _PLAIN and value.dtype.kind in "biufc":
        return True
    if isinstance(value, ArrowColumn | StructField):
        return value.rank >= 0 and (has_dtype or not value.needs_dtype)
    if isinstance(value, Decoded):
        return False
    library = _core.library_of(value)
    if library == "pandas":
        return pandas.holds_numbers(value)
    if getattr(value, "dtype", None) == np.dtype("O") and not isinstance(value, np.ndarray):
        value = np.asarray(value[:1])
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.kind != "O":
        return dtype.kind not in "USMmT" and not dtype.names
    if not is_python_list(value):
        return True  # or else the conversion says why not
    if isinstance(value, np.ndarray) and not value.size:
        return has_dtype  # of objects, as an empty column of text is
    item = first_item(value)[0]
    if item is None or isinstance(item, int | float | complex):
        return True
    if isinstance(item, numbers.Number):
        return has_dtype or isinstance(item, np.generic)
    return hasattr(item, "shape") and _holds_numbers(item, has_dtype)


def _refuse_data_set(value: Any) -> None:
    """Reading one whole would take its memory, and fix any randomness for all epochs."""
    if isinstance(value, _HOLD_THEIR_ROWS):
        return
    is_array = any(hasattr(value, name) for name in ("shape", "__array__", "__array_interface__"))
    if hasattr(value, "__getitem__") and not is_array:
        raise TypeError(
            f"a {type(value).__name__} may make its rows on access. Use a DataLoader with collate, "
            "or pass the arrays that it holds"
        )


class Source:
    """`rows`, unless it is None, says which rows of `value` it has."""

    def __init__(self, value: Any) -> None:
        self.rows: NDArray[np.int64] | None = None
        if isinstance(value, Selection):
            value, self.rows = value.column, value.rows
        _refuse_data_set(value)
        self.value = value
        self.is_stored = type(value) not in _PLAIN and _core.library_of(value) == "stored"
        if isinstance(value, Decoded):
            self.stored_size = value.size
        elif isinstance(value, Sized) and getattr(value, "ndim", None) != 0:
            self.stored_size = len(value)
        elif self.is_stored and value.shape:
            self.stored_size = value.shape[0]
        else:
            self.stored_size = _core.open_rows((value,), None, False, False)[1]
        self.size: int = self.stored_size if self.rows is None else len(self.rows)

    def holds_numbers(self, has_dtype: bool) -> bool:
        """Decimals count only where they are given a dtype."""
        return _holds_numbers(self.value, has_dtype)

    def taker(self) -> Callable[[NDArray[np.int64]], list[Any]]:
        """A function from indices to those rows, as a list of Python's objects."""
        take, rows = _find_taker(self.value), self.rows
        return lambda indices: take((indices if rows is None else rows[indices]).tolist())


def _find_taker(value: Any) -> Callable[[list[int]], list[Any]]:
    if isinstance(value, ArrowColumn | StructField):
        return value.taker()
    if isinstance(value, Decoded):
        return lambda rows: list(value.take(rows))
    if _core.library_of(value) == "pandas":
        return lambda rows: pandas.take(value, rows)
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return lambda rows: list(value[rows].tolist() if value.dtype.kind in "UST" else value[rows])
    if hasattr(value, "data_ptr") or isinstance(value, np.ndarray):
        return lambda rows: list(value[np.array(rows, np.int64)])  # which copies them
    return lambda rows: [value[row] for row in rows]
