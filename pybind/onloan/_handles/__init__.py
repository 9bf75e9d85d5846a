"""Teaches multiprocessing to send a Variable on SharedPlace as a handle."""

import os
from contextlib import suppress
from multiprocessing import parent_process
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from .. import _core
from .._peers import torch
from . import foreign_stores

# A reducer isn't told the protocol, and any later one can hold what this one makes.
_PROTOCOL = 4


def _join_family(process: int) -> bool:
    """Allocates from the store of the oldest ancestor, so that what is sent outlives its sender.

    A forked child has it already. A spawned one goes by /proc, since it knows no parent during its
    imports, and never knows a grandparent. If this fails, handles carry their values too.
    """
    with suppress(OSError):
        command = Path(f"/proc/{process}/cmdline").read_bytes()
        if b"--multiprocessing-fork" in command or b"multiprocessing.forkserver import" in command:
            parent = int(Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[1])
            if _join_family(parent):
                return True
    found = process != os.getpid() and foreign_stores.search(str(process), founder=f"-{process}")
    if found:
        with open(found[1], "rb", buffering=0):
            _core.shared_home(*found)
    return bool(found)


def _receive(handle: bytes, traits: Any, store: int, *sender: Any) -> _core.Variable:
    with suppress(BufferError):  # the store isn't open here
        return _core.receive_shared(handle, traits)
    with open(foreign_stores.open_store(store, *sender), "rb", buffering=0) as file:
        return _core.receive_shared(handle, traits, file.fileno())


def _share_values(values: Any) -> _core.Variable:
    loaded = _core.unpickle_variable(*values)
    shared = _core.to_variable(loaded.detach(), loaded.name, place=_core.SharedPlace())
    shared.stop_gradient = loaded.stop_gradient
    return shared


def _receive_or_load(arguments: Any, values: Any) -> _core.Variable:
    try:
        return _receive(*arguments)
    except RuntimeError:  # the memory went with the sender
        return _share_values(values)


def reduce(variable: _core.Variable) -> Any:
    if type(variable.place) is not _core.SharedPlace:
        return variable.__reduce_ex__(_PROTOCOL)
    if variable.size == 0:
        return _share_values, (variable.__reduce_ex__(_PROTOCOL)[1],)
    # A loop that ends early never reads its loader's last batches. As with torch's own tensors,
    # they end with the worker.
    parent, ends_with_us = parent_process(), torch.is_worker()
    handle, traits, store, outlives_us, is_dumpable = _core.send_shared(
        variable, ends_with_us, (parent and parent.pid) or 0
    )
    address = None if is_dumpable else foreign_stores.server_address()
    arguments = handle, traits, store, os.getpid(), address
    if outlives_us or ends_with_us:
        return _receive, arguments
    # This process couldn't join its parent's store, and the parent hasn't opened this one yet.
    return _receive_or_load, (arguments, variable.__reduce_ex__(_PROTOCOL)[1])


ForkingPickler.register(_core.Variable, reduce)
_join_family(os.getpid())
