"""Hugging Face's data sets, as the Arrow data behind them."""

import sys
from typing import Any

import numpy as np

from .. import _core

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


def _table_of(dataset: Any, names: list[str]) -> Any:
    # After a shuffle, a split or a filter, the public calls slice each row out by itself, which
    # takes a hundred times as long as going by the private list of rows.
    table = dataset.data.table.select(names)
    rows: Any = getattr(dataset, "_indices", NotImplemented)
    if rows is None:
        return table
    if getattr(rows, "num_rows", None) == len(dataset):
        return _take_rows(table, rows.column(0).to_numpy().astype(np.int64))
    parts = dataset.with_format("arrow", columns=names).iter(_ROWS_AT_ONCE)
    return sys.modules["pyarrow"].concat_tables(
        [table.slice(0, 0), *(part.select(names).combine_chunks() for part in parts)]
    )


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
        names = dataset.format["columns"]
        names = [name for name in dataset.column_names if name in names]
        if dataset.format["output_all_columns"]:
            names += [name for name in dataset.column_names if name not in names]
        return _table_of(dataset, names)
    if dataset.format["type"] or datasets.features.features.require_decoding(value.features):
        return value
    return _table_of(dataset, [value.column_name]).column(0)


def open_table(value: Any) -> tuple[Any, Any]:
    inner = describe(value)
    return (None, value) if inner is value else _core.open_table(inner)
