"""The arrays that `batches` reads, and the structure that holds them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

from .. import _core
from .._errors import in_field
from . import _structure
from ._structure import Keys, Kind

_MAX_DEPTH = 32

# Takes the columns' batches in order, and gives them in the data's structure.
Assembler = Callable[[Iterator[Any]], Any]


class Column:
    """One array and its field. It is borrowed only during an epoch; a copy is made once."""

    def __init__(self, value: Any, field: Any, path: Keys) -> None:
        self.field, self.path, self._value = field, path, value
        source, self.size, is_copy = _core.batch_source(value, field)
        self._copy = source if is_copy else None
        if self.size and field is not None:  # so that a field that doesn't suit is refused now
            _core.gather_batch(source, bytes(8), field, _core.CPUPlace(), False)

    def open(self) -> Any:
        """The source to gather from."""
        return self._copy or _core.batch_source(self._value, self.field)[0]


def _open(data: Any) -> Any:
    """A table as a dict of its columns, and any other data as the conversion should get it."""
    first = data[0] if isinstance(data, list) and data else None
    if isinstance(first, Sized) and not isinstance(first, list | tuple | str | bytes):
        raise TypeError(
            f"a list of {type(first).__name__} could be several things. Pass a tuple for arrays "
            "side by side, Shards for parts end to end, or onloan.stack of it for rows"
        )
    names, columns = _core.open_table(data)
    if names is None:
        return columns
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}")
    return dict(zip(names, columns, strict=True))


def find_columns(data: Any, fields: Any, columns: list[Column], path: Keys = ()) -> Assembler:
    """Appends the arrays in `data` to `columns`."""
    try:
        data = _open(data)
        if not isinstance(data, Mapping | tuple):
            columns.append(Column(data, fields, path))
            return next
        if len(path) == _MAX_DEPTH:
            path = path[:3]
            raise ValueError(f"it holds itself, or is more than {_MAX_DEPTH} levels deep")
        kind, keys = _structure.classify(data, None)
        parts = _structure.split_fields({} if fields is None else fields, data, kind, keys)
    except Exception as error:
        in_field(error, (path, -1))
        raise
    assemblers = [
        find_columns(data[key], part, columns, (*path, key))
        for key, part in zip(keys, parts, strict=True)
    ]
    if type(data) is tuple:
        return lambda leaves: tuple([assemble(leaves) for assemble in assemblers])
    model = data if kind == Kind.BY_POSITION else {}
    return lambda leaves: _structure.rebuild(
        model, keys, [assemble(leaves) for assemble in assemblers], parts
    )
