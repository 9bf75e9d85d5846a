"""Hugging Face's data sets, as the Arrow data behind them."""

import sys
from typing import Any

import numpy as np

from . import Decoded, Selection
from .pandas import refuse_stored_index

_ROWS_AT_ONCE = 256


def _take_rows(table: Any, rows: Any) -> Any:
    """Batch by batch, since `take` may first join the chunks of a table that is beyond memory."""
    pyarrow, batches = sys.modules["pyarrow"], table.to_batches()
    order = np.argsort(rows, kind="stable")
    starts = np.cumsum([0, *map(len, batches)])
    cuts = np.searchsorted(rows[order], starts)
    parts = [
        batch.take(rows[order[cuts[at] : cuts[at + 1]]] - starts[at])
        for at, batch in enumerate(batches)
    ]
    return pyarrow.Table.from_batches(parts, table.schema).take(np.argsort(order))


def _stored(dataset: Any, names: list[str]) -> tuple[Any, Any]:
    """A table, and which of its rows the data set has, or None for all."""
    # After a shuffle, a split or a filter, the public calls slice each row out by itself, which
    # takes a hundred times as long as going by the private list of rows.
    table = dataset.data.table.select(names)
    rows: Any = getattr(dataset, "_indices", NotImplemented)
    if rows is None:
        return table, None
    if getattr(rows, "num_rows", None) == len(dataset):
        return table, rows.column(0).to_numpy().astype(np.int64)
    parts = dataset.with_format("arrow", columns=names).iter(_ROWS_AT_ONCE)
    tables = [table.slice(0, 0), *(part.select(names).combine_chunks() for part in parts)]
    return sys.modules["pyarrow"].concat_tables(tables), None


def _table_of(dataset: Any, names: list[str]) -> Any:
    table, rows = _stored(dataset, names)
    return table if rows is None else _take_rows(table, rows)


def _names_of(dataset: Any) -> list[str]:
    if "dtype" in dataset.format["format_kwargs"]:
        raise TypeError(
            "onloan reads the stored values, and not those of the format's dtype; "
            "pass dataset.with_format(None), and ask onloan for the dtype"
        )
    chosen = dataset.format["columns"]
    names = [name for name in dataset.column_names if name in chosen]
    if dataset.format["output_all_columns"]:
        names += [name for name in dataset.column_names if name not in chosen]
    return names


def _is_decoded(features: Any) -> bool:
    return bool(sys.modules["datasets"].features.features.require_decoding(features))


def describe(value: Any, dtype: Any = None) -> Any:
    """Rows that are formatted, transformed or decoded on access differ from the Arrow data."""
    datasets = sys.modules["datasets"]
    if isinstance(value, datasets.table.Table):
        return value.table
    is_column = not isinstance(value, datasets.Dataset)
    dataset = value.source if is_column else value
    if not isinstance(dataset, datasets.Dataset) or dataset.format["type"] == "custom":
        return value
    if not is_column:
        return _table_of(dataset, _names_of(dataset))
    if dataset.format["type"] or _is_decoded(value.features):
        return value
    return _table_of(dataset, [value.column_name]).column(0)


def _has_nulls(array: Any) -> bool:
    array = getattr(array, "storage", array)
    if array.null_count or not array.type.num_fields:
        return bool(array.null_count)
    return any(map(_has_nulls, [array.values] if hasattr(array, "values") else array.flatten()))


def _strip_validity(array: Any) -> Any:
    pyarrow, kind = sys.modules["pyarrow"], array.type
    if pyarrow.types.is_list(kind) or pyarrow.types.is_large_list(kind):
        return type(array).from_arrays(array.offsets, array.values, kind)
    if not pyarrow.types.is_primitive(kind) or pyarrow.types.is_null(kind):
        return array
    buffers = [None, array.buffers()[1]]
    return pyarrow.Array.from_buffers(kind, len(array), buffers, offset=array.offset)


def _select(table: Any, name: str, rows: Any) -> Any:
    """A column's nulls may be just what a filter has left out, and then they mustn't count."""
    column, pyarrow = table[name], sys.modules["pyarrow"]
    if pyarrow.types.is_string(column.type) or pyarrow.types.is_large_string(column.type):
        return Selection(column, rows)
    if column.null_count and column.is_valid().to_numpy()[rows].all():
        column = pyarrow.chunked_array([*map(_strip_validity, column.chunks)])
    if any(map(_has_nulls, column.chunks)):
        return _take_rows(table.select([name]), rows)[name]
    return Selection(column, rows)


def _open_columns(dataset: Any, names: list[str]) -> list[Any]:
    table, rows = _stored(dataset, names)
    refuse_stored_index(names, None)

    def open_column(name: str) -> Any:
        if _is_decoded(dataset.features[name]):
            one = dataset.select_columns(name)
            return Decoded(len(one), lambda rows: list(one[rows][name]) if rows else [])
        return table[name] if rows is None else _select(table, name, rows)

    return [*map(open_column, names)]


def open_table(value: Any) -> tuple[Any, Any]:
    datasets = sys.modules["datasets"]
    if isinstance(value, datasets.table.Table):
        return value.column_names, value.table.columns
    is_column = not isinstance(value, datasets.Dataset)
    dataset = value.source if is_column else value
    if not isinstance(dataset, datasets.Dataset):  # a field of a column
        return None, list(value)
    if dataset.format["type"] == "custom":
        raise TypeError(
            "a data set with a transform makes its rows on access. Use a DataLoader with collate, "
            "or pass dataset.with_format(None) for the stored rows"
        )
    if is_column:
        return None, _open_columns(dataset, [value.column_name])[0]
    return (names := _names_of(dataset)), _open_columns(dataset, names)
