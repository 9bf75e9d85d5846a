"""Polars' frames and series. Their numbers are read through Arrow's interface."""

from typing import Any

from .pandas import refuse_stored_index


def open_table(value: Any) -> tuple[Any, Any]:
    if hasattr(value, "get_columns"):
        refuse_stored_index(value.columns, None)
        return value.columns, value.get_columns()
    return None, value


def take(column: Any, rows: list[int]) -> list[Any]:
    values: list[Any] = column.gather(rows).to_list() if rows else []
    return values
