"""What onloan knows of other libraries beyond their protocols, in a module for each.

pybind/peers/types.c tells which library a value is from. A module here is imported only then, and
so never imports its library first. Those for tables have two functions:

describe(value, dtype)  the value itself, if Arrow's interface serves; another value to convert in
                        its stead; or its `Parts`. `dtype` is the result's, or None.
open_table(value)       what `_core.open_table` gives.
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
