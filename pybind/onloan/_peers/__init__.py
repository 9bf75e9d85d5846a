"""What onloan knows of other libraries beyond their protocols, in a module for each.

pybind/peers/types.c tells which library a value is from. A module here is imported only then, and
so never imports its library first. Those for tables have some of these functions:

describe(value, dtype)   for the conversion: the value itself, if Arrow's interface serves; another
                         value to convert in its stead; or its `Parts`. `dtype` is the result's.
open_table(value)        for onloan.data: its names and columns, or None and the one column.
take(column, rows)       those rows of a column, as a list of Python's objects.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Part(NamedTuple):
    """One column, or a block that has several along its first axis. A plain tuple serves too."""

    position: Any  # an int, or for a block an int64 array
    values: Any  # an array, a list or Arrow data
    mask: Any = None  # bools that are true where a value is missing
    categories: Any = None  # if the values are codes, of which -1 is missing


class Parts(NamedTuple):
    ndim: int
    rows: int
    columns: int
    names: Any
    parts: Sequence[tuple[Any, ...]]


class Selection:
    """Some rows of a column, in another order."""

    def __init__(self, column: Any, rows: Any) -> None:
        self.column, self.rows = column, rows


class Decoded:
    """A column whose rows are made when `take` is called with their numbers."""

    def __init__(self, size: int, take: Any) -> None:
        self.size, self.take = size, take
