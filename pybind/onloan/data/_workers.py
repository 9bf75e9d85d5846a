"""Batches in a DataLoader's worker: built on SharedPlace, and sent as handles."""

import functools
import operator
import pickle
import sys
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .. import _core
from .._core import Place, SharedPlace, Variable
from ._field import Field
from ._outputs import Function, Output, output_function

# The arrays and torch tensors that were made here, by identity.
_outputs: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _apply(field: Field, batch: Variable, count: int, place: Place) -> Any:
    """The field on the first `count` samples of a batch."""
    indices = _core.batch_indices(count, 0, 1, count, False, 0, 0)
    return _core.gather_batch(_core.batch_source(batch, field)[0], indices, field, place, False)


def _arrive(
    place: Place | None, output: Output, batch: Variable, field: Field | None = None
) -> Any:
    if field is not None:
        batch = _apply(field, batch, len(batch), place or SharedPlace())
    elif place is not None:
        batch = batch.to(place)
    function = output_function(output)
    return function(batch) if function else batch


class _Deferred:
    """Unpickles as what `field`, `place` and `output` make of the batch."""

    def __init__(
        self, place: Place | None, output: Output, batch: Variable, field: Field | None = None
    ) -> None:
        if field is not None:
            _apply(field, batch, 1, _core.CPUPlace())  # an error on arrival couldn't name the field
        self._arguments = place, output, batch, field

    def __reduce__(self) -> Any:
        return _arrive, self._arguments


@functools.cache
def _send_as_handles(kind: type, output: Output) -> None:
    """Other objects of that type travel as before, since their memory may be written again."""
    if output == "torch":
        usual = sys.modules["torch.multiprocessing.reductions"].reduce_tensor
    else:
        usual = operator.methodcaller("__reduce_ex__", 4)

    def reduce(value: Any) -> Any:
        if _outputs.get(id(value)) is not value or getattr(value, "requires_grad", False):
            return usual(value)
        return _arrive, (None, output, _core.to_variable(value, place=SharedPlace()))

    ForkingPickler.register(kind, reduce)


def _remember(output: Output, variable: Variable) -> Any:
    value = _arrive(None, output, variable)
    kind: type = type(value)
    _send_as_handles(kind, output)
    _outputs[id(value)] = value
    return value


def _can_pickle(function: Function) -> bool:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def worker_destination(
    place: Place | None, output: Output, is_sent_at_once: bool
) -> tuple[Place, Function | None, Callable[[Variable, Field], Any] | None]:
    """Where a worker builds a batch, what it applies to each Variable, and what postpones a Field.

    A function or a device may not work in a forked process, and widened batches take several times
    the memory while they wait. So those steps wait for arrival, unless code here sees the batch.
    """
    place = None if type(place) is SharedPlace else place
    function = output_function(output)
    if is_sent_at_once and (not callable(output) or _can_pickle(output)):
        defer = functools.partial(_Deferred, place, output)
        return SharedPlace(), defer, defer
    if function and place is None and not callable(output):
        function = functools.partial(_remember, output)
    return place or SharedPlace(), function, None
