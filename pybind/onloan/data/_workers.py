"""Batches in a DataLoader's worker: built on SharedPlace, and sent as handles."""

import functools
import operator
import pickle
import sys
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .._core import Place, SharedPlace, Variable, to_variable
from ._outputs import Function, Output, output_function

# The arrays and torch tensors that were made here, by identity.
_outputs: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _arrive(variable: Variable, place: Place | None, output: Output) -> Any:
    function = output_function(output)
    variable = variable.to(place) if place else variable
    return function(variable) if function else variable


class _Deferred:
    """Unpickles as what `place` and `output` make of the Variable."""

    def __init__(self, place: Place | None, output: Output, variable: Variable) -> None:
        self._arguments = variable, place, output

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
        return _arrive, (to_variable(value, place=SharedPlace()), None, output)

    ForkingPickler.register(kind, reduce)


def _remember(output: Output, variable: Variable) -> Any:
    value = _arrive(variable, None, output)
    _send_as_handles(type(value), output)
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
) -> tuple[Place, Function | None]:
    """Where a worker builds a batch, and what it applies to each Variable.

    A function or a device may not work in a forked process, and its result would be copied on the
    way. So those wait for the batch's arrival, unless code in the worker is about to see the batch.
    """
    function = output_function(output)
    if place is None or type(place) is SharedPlace:
        if not callable(output):
            return SharedPlace(), function and functools.partial(_remember, output)
        place = None
    if is_sent_at_once and (not callable(output) or _can_pickle(output)):
        return SharedPlace(), functools.partial(_Deferred, place, output)
    return place or SharedPlace(), function
