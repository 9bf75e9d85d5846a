"""PyArrow's tables, and its way to take a Variable.

A table's stream cuts every column wherever any has a chunk's end, which can make as many pieces as
the table has values. So a table of several chunks is read column by column.
"""

import sys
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
    return _names_of(table), [_core.open_table(column)[1] for column in table.columns]


def array_of(variable: _core.Variable, type: Any) -> Any:
    capsules = variable.__arrow_c_array__()
    array = sys.modules["pyarrow"].array(SimpleNamespace(__arrow_c_array__=lambda _: capsules))
    return array if type is None else array.cast(type)
