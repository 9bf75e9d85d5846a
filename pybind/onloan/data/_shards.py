"""Data in several parts."""

from collections.abc import Iterable, Mapping
from typing import Any


class Shards:
    """Parts end to end, with no copy, for `batches` and `gather`.

    Each part is any data that those take: an array, a map, a table, or a dict or tuple of them.
    The parts must have the same columns, with rows of the same shape and dtype, unless a Field
    pads them or gives them a dtype.
    """

    def __init__(self, parts: Iterable[Any]) -> None:
        if isinstance(parts, str | bytes | Mapping) or hasattr(parts, "shape"):
            raise TypeError(f"Shards takes a list of parts, not a {type(parts).__name__}")
        self.parts = tuple(parts)
        if not self.parts:
            raise ValueError("Shards needs at least one part")

    def __repr__(self) -> str:
        return f"<Shards of {len(self.parts)} parts>"
