"""Teaches multiprocessing to send a Variable on SharedPlace as a handle."""

import os
from multiprocessing import parent_process
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .. import _core
from . import foreign_stores, loader_batches

# A reducer isn't told the protocol, and any later one can hold what this one makes.
_PROTOCOL = 4


def _share_values(values: Any) -> _core.Variable:
    loaded = _core.unpickle_variable(*values)
    shared = _core.to_variable(loaded.detach(), loaded.name, place=_core.SharedPlace())
    shared.stop_gradient = loaded.stop_gradient
    return shared


def _receive(handle: bytes, traits: Any, group: int, *origin: Any) -> _core.Variable:
    if group:
        loader_batches.watch_workers(group)
    try:
        return _core.receive_shared(handle, traits)
    except BufferError:
        pass
    with open(foreign_stores.open_store(*origin), "rb", buffering=0) as file:
        return _core.receive_shared(handle, traits, file.fileno())


def _receive_or_load(arguments: Any, values: Any) -> _core.Variable:
    try:
        return _receive(*arguments)
    except RuntimeError:  # the memory went with the sender
        return _share_values(values)


def _reduce(variable: _core.Variable) -> Any:
    if type(variable.place) is not _core.SharedPlace:
        return variable.__reduce_ex__(_PROTOCOL)
    if variable.size == 0:
        return _share_values, (variable.__reduce_ex__(_PROTOCOL)[1],)
    parent, group = parent_process(), loader_batches.group_being_sent()
    handle, traits, store, outlives_us, is_dumpable = _core.send_shared(
        variable, group, (parent and parent.pid) or 0
    )
    address = None if is_dumpable else foreign_stores.server_address()
    arguments = handle, traits, group, store, os.getpid(), address
    if outlives_us:
        return _receive, arguments
    # The parent hadn't imported onloan when it started this worker, and holds no store yet.
    return _receive_or_load, (arguments, variable.__reduce_ex__(_PROTOCOL)[1])


ForkingPickler.register(_core.Variable, _reduce)
