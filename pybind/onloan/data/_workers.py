"""Batches in a DataLoader's worker: built on SharedPlace and sent as handles, if it exists."""

import functools
import operator
import weakref
from typing import Any

from .. import _core
from .._core import Place, SharedPlace, Variable
from .._peers import torch
from ._outputs import Function, Output, output_function

# The leaves that were made here, by identity, and the place that each is for.
_places: dict[int, Place | None] = {}


def _arrive(batch: Variable, place: Place | None, output: Output) -> Any:
    function = output_function(output)
    batch = batch if place is None else batch.to(place)
    return function(batch) if function else batch


def _receive(load: Any, arguments: Any, place: Place | None, output: Output) -> Any:
    return _arrive(load(*arguments), place, output)


def _on_shared_place(value: Any) -> Variable:
    """An older torch's tensor is shared only on request. Nothing moves it while it is sent."""
    try:
        return _core.to_variable(value, zero_copy=True, place=SharedPlace())
    except _core.CopyNeededError:  # the user's code gave it other memory
        return _core.to_variable(value, place=SharedPlace())


@functools.cache
def _send_as_handles(kind: type, output: Output) -> None:
    """Other objects of that type travel as before, since their memory may be written again."""
    from multiprocessing.reduction import ForkingPickler  # noqa: PLC0415 - slow to import

    from .. import _handles  # noqa: PLC0415 - likewise

    reducers = {"variable": _handles.reduce, "torch": torch.reduce_tensor}
    usual = reducers.get(str(output), operator.methodcaller("__reduce_ex__", 4))

    def reduce(value: Any) -> Any:
        if id(value) not in _places or getattr(value, "requires_grad", False):
            return usual(value)
        shared = value if kind is Variable else _on_shared_place(value)
        return _receive, (*_handles.reduce(shared), _places[id(value)], output)

    ForkingPickler.register(kind, reduce)


@functools.cache
def _send_as_values(kind: type) -> None:
    """With no SharedPlace. A plain pickle would put the axes of an `order="K"` batch in C order."""
    from multiprocessing.reduction import ForkingPickler  # noqa: PLC0415 - slow to import

    def reduce(value: Any) -> Any:
        if id(value) not in _places or not getattr(value, "stop_gradient", True):
            return value.__reduce_ex__(4)
        order = sorted(range(value.ndim), key=lambda axis: -value.strides[axis])
        back = sorted(range(value.ndim), key=order.__getitem__)
        return operator.methodcaller("transpose", back), (value.transpose(order),)

    ForkingPickler.register(kind, reduce)


def _remember(place: Place | None, output: Output, batch: Variable) -> Any:
    value = _arrive(batch, None, output)
    kind: type = type(value)
    if _core.HAS_LINUX_PARTS:
        _send_as_handles(kind, output)
    else:
        _send_as_values(kind)
    _places[id(value)] = place
    weakref.finalize(value, _places.pop, id(value))
    return value


def find_destination(place: Place | None, output: Output) -> tuple[Place | None, Function | None]:
    """Where a batch is built, and what is applied to each of its Variables.

    A forked process can't use a device. So in a worker a leaf stays on SharedPlace, and its `place`
    travels with its handle. The result of a function is the user's, and can't be moved later.
    """
    function = output_function(output)
    if not torch.is_worker():
        return place, function
    if not _core.HAS_LINUX_PARTS:  # torch then shares its own tensors
        is_pickled = output in ("variable", "numpy")
        return place, functools.partial(_remember, None, output) if is_pickled else function
    if callable(output) or (output == "variable" and place in (None, SharedPlace())):
        return place or SharedPlace(), function
    return SharedPlace(), functools.partial(_remember, place, output)
