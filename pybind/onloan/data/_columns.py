"""The arrays that `batches` reads, and the structure that holds them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .. import _core
from . import _structure
from ._structure import Keys, Kind

_MAX_DEPTH = 32

# Takes the columns' batches in order, and gives them in the data's structure.
Assembler = Callable[[Iterator[Any]], Any]


class Column:
    """One array and its field. It is borrowed only during an epoch; a copy is made once."""

    def __init__(self, value: Any, field: Any, path: Keys) -> None:
        self.field, self.path, self._value = field, path, value
        source, self.size, variable = _core.batch_source(value, field)
        if variable is not None and not variable.is_borrowed:
            self._value = variable
        self._converts = field is not None and (
            variable is None
            or (field.dtype is not None and field.dtype != variable.dtype)
            or field.mean is not None
            or field.std is not None
            or field.mask not in (None, False)
            or (field.length is not None and variable.shape[1:2] != (field.length,))
        )
        if self.size and (self._converts or (field is not None and field.axes is not None)):
            # So that a field that doesn't suit the data is refused now.
            _core.gather_batch(source, bytes(8), field, _core.CPUPlace(), False)

    def open(self, place: _core.Place | None) -> tuple[Any, _core.Variable | None]:
        """The source to gather from, and the Variable whose slices need no conversion, if any."""
        source, _, variable = _core.batch_source(self._value, self.field)
        if variable is None or self._converts:
            return source, None
        if self.field is not None and self.field.axes is not None:
            axes = (axis % (variable.ndim - 1) + 1 for axis in self.field.axes)
            variable = variable.transpose(0, *axes)
        stays = _core.to_variable(variable[:0], place=place).place == variable.place
        return source, variable if stays else None


def find_columns(data: Any, fields: Any, columns: list[Column], path: Keys = ()) -> Assembler:
    """Appends the arrays in `data` to `columns`."""
    try:
        if (table := _core._table_columns(data)) is not None:
            data = table
        if not isinstance(data, Mapping | tuple):
            columns.append(Column(data, fields, path))
            return next
        if len(path) == _MAX_DEPTH:
            path = path[:3]
            raise ValueError(f"it holds itself, or is more than {_MAX_DEPTH} levels deep")
        kind, keys = _structure.classify(data, None)
        parts = _structure.split_fields({} if fields is None else fields, data, kind, keys)
    except Exception as error:
        _structure.blame(error, path, -1)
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
