"""Arrow's and pandas' tables as float32 in C order, and sharing one column."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from harness import Row

import onloan as ol

MIXED = ("f8", "f4", "i8", "i4")


def to_rows(array: Any) -> Any:
    return np.asarray(array, "f4", order="C")


def make_table(rows: int, count: int, missing: float = 0) -> Any:
    random = np.random.default_rng(0)
    columns = [
        pa.array(
            (random.random(rows) * 1000).astype(MIXED[i % len(MIXED)]),
            mask=random.random(rows) < missing if missing else None,
        )
        for i in range(count)
    ]
    return pa.table(columns, [f"c{i}" for i in range(count)])


def to_frame(table: Any) -> Any:
    """With nulls, a frame of pandas' nullable columns."""
    if not table.column(0).null_count:
        return table.to_pandas()
    kinds = {"f8": "Float64", "f4": "Float32", "i8": "Int64", "i4": "Int32"}
    types = {pa.from_numpy_dtype(key): pd.api.types.pandas_dtype(kinds[key]) for key in kinds}
    return table.to_pandas(types_mapper=types.get)


def table_row(title: str, table: Any, target: float, ours: str = "table") -> Row:
    """Each peer starts from its own container, made beforehand with the same chunks and nulls."""
    names = {
        "to_variable": ol.to_variable,
        "to_rows": to_rows,
        "np": np,
        "pl": pl,
        "table": table,
        "frame": to_frame(table),
        "polars": pl.from_arrow(table, rechunk=False),
    }
    peers = {
        "np.stack": "np.stack([c.to_numpy() for c in table.columns], 1, dtype='f4')",
        "pandas": "to_rows(frame.to_numpy('f4'))",
        "polars": "polars.cast(pl.Float32).to_numpy(order='c')",
    }
    if table.column(0).null_count:
        peers["pandas"] = "to_rows(frame.to_numpy('f4', na_value=np.nan))"
    if table.column(0).num_chunks > 1:  # which a frame can't have
        peers["pandas"] = "to_rows(table.to_pandas().to_numpy('f4'))"
    else:
        names["batch"] = table.to_batches()[0]
        peers["to_tensor"] = "to_rows(batch.to_tensor(null_to_nan=True).to_numpy())"
    return Row(title, f"to_variable({ours}, dtype='float32')", peers, names, {"best": target})


def rows() -> Iterator[Row]:
    table = make_table(100_000, 32)
    yield table_row("table, 100,000 rows of 32 mixed columns", table, 2.5)
    for length, count in (1_000_000, 2), (1_000_000, 3), (500_000, 7), (30_000, 150), (2000, 1500):
        yield table_row(f"table, {length:,} rows of {count} columns", make_table(length, count), 2)
    for length in 8192, 500:
        chunked = pa.Table.from_batches(table.to_batches(length))
        yield table_row(f"table, in chunks of {length:,} rows", chunked, 2)
    nullable = make_table(100_000, 32, missing=0.1)
    yield table_row("table, a tenth of its values null", nullable, 2)
    yield table_row("Polars DataFrame, 100,000 rows of 32", table, 2, "polars")
    yield table_row("pandas DataFrame, 100,000 rows of 32", table, 2, "frame")
    yield table_row("pandas DataFrame, 2,000 rows of 1500", make_table(2000, 1500), 2, "frame")
    yield table_row("pandas DataFrame, a tenth of its values NA", nullable, 2, "frame")
    yield table_row("record batch, 256 rows of 32", make_table(256, 32), 1, "batch")
    yield table_row("pandas DataFrame, 256 rows of 32", make_table(256, 32), 1, "frame")

    names = {"to_variable": ol.to_variable, "from_dlpack": np.from_dlpack, "asarray": np.asarray}
    names["a"] = table.column(0).chunk(0)
    peers = {"np.from_dlpack": "from_dlpack(a)"}
    yield Row("sharing an Arrow column", "to_variable(a)", peers, names, {"best": 0.25})
    peers = {"np.asarray": "asarray(a)"}
    for title, column in {
        "a pandas Series": table.column(0).to_pandas(),
        "a Polars Series": pl.from_arrow(table.column(0)),
    }.items():
        yield Row(f"sharing {title}", "to_variable(a)", peers, names | {"a": column}, {"best": 1})
