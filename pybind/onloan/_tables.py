"""The parts of tables that only their libraries' Python classes know."""

import sys
from typing import Any


def unwrap_dataset(value: Any) -> Any:
    """The Arrow data behind a Hugging Face data set, table or column; otherwise the value.

    Rows that are formatted, transformed or decoded on access aren't what the Arrow data holds.
    """
    datasets = sys.modules["datasets"]
    if isinstance(value, datasets.table.Table):
        return value.table
    is_column = isinstance(value, getattr(datasets, "Column", ()))
    dataset = value.source if is_column else value
    if not isinstance(dataset, datasets.Dataset) or dataset.format["type"] == "custom":
        return value
    if not is_column:
        return dataset.with_format("arrow", columns=dataset.format["columns"])[:]
    if dataset.format["type"] or datasets.features.features.require_decoding(value.features):
        return value
    return dataset.with_format("arrow", columns=[value.column_name])[:].column(0)


def frame_columns(value: Any) -> dict[Any, Any] | None:
    """The Series of a pandas DataFrame by name; None for anything else."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(value, pandas.DataFrame):
        return None
    if not value.columns.is_unique:
        raise ValueError(f"two columns are named {value.columns[value.columns.duplicated()][0]!r}")
    return dict(value.items())
