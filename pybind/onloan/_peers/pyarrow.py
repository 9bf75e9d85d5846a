"""PyArrow's tables, and its way to take a Variable.

A table's stream cuts every column wherever any has a chunk's end, which can make as many pieces as
the table has values. So a table of several chunks is read column by column.
"""

import importlib
from types import SimpleNamespace
from typing import Any

from .. import _core
from . import Part, Parts
from .pandas import refuse_stored_index


def _is_one_batch(table: Any) -> bool:
    return not table.num_rows or len(table.to_reader().read_next_batch()) == table.num_rows


def _names_of(table: Any) -> list[str]:
    names: list[str] = table.column_names
    refuse_stored_index(names, (table.schema.metadata or {}).get(b"pandas"))
    return names


def describe(table: Any, dtype: Any) -> Any:
    if _is_one_batch(table):
        return table
    parts = [Part(position, column) for position, column in enumerate(table.columns)]
    return Parts(2, table.num_rows, len(parts), _names_of(table), parts)


def open_table(table: Any) -> tuple[Any, Any]:
    return _names_of(table), table.columns


def _import_array(capsules: Any) -> Any:
    producer = SimpleNamespace(__arrow_c_array__=lambda _: capsules)
    return importlib.import_module("pyarrow").array(producer)


def chunked_array(column: object) -> Any:
    """What `_core.read_column` has read, for the types that only PyArrow can make objects of."""
    pairs, field = _core.lend_column(column)
    arrays = [*map(_import_array, pairs)]
    chunks = arrays if field < 0 else [array.flatten()[field] for array in arrays]
    return importlib.import_module("pyarrow").chunked_array(chunks or [[]])


def take(column: Any, rows: list[int]) -> list[Any]:
    """One by one, since `take` may first join the chunks."""
    return [column[row].as_py() for row in rows]


def array_of(variable: _core.Variable, type: Any) -> Any:
    array = _import_array(variable.__arrow_c_array__())
    return array if type is None else array.cast(type)
