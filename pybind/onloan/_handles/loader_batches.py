"""Frees the batches that a torch DataLoader never reads.

A loop that ends early leaves prefetched batches in the loader's queue, and an unread handle holds
its block. Only the loader's iterator reads that queue, and it keeps its workers' Process objects.
So once such an object is collected, that worker's batches can't be read any more. If torch changes
how it starts workers, no handle is taken for a batch, and none is cancelled.
"""

import os
import threading
from multiprocessing import active_children, current_process
from multiprocessing.util import Finalize
from typing import Any

from .. import _core

_watched: set[int] = set()


def _group_of(worker: Any, parent: int) -> int:
    return parent << 32 | int(worker._identity[-1])


def group_being_sent() -> int:
    """The worker's group if this thread feeds a DataLoader's queue of batches, or else 0."""
    process: Any = current_process()
    target = getattr(process, "_target", None)
    if getattr(target, "__module__", None) != "torch.utils.data._utils.worker":
        return 0
    queues = process._args[3:4]  # the worker loop's `data_queue`
    if not queues or getattr(queues[0], "_thread", None) is not threading.current_thread():
        return 0
    return _group_of(process, process._parent_pid)


def _cancel(group: int) -> None:
    _watched.discard(group)
    _core.cancel_shared(group)


def watch_workers(group: int) -> None:
    """On receiving a batch. Covers all children, since some may never have a batch read."""
    if group in _watched:
        return
    for child in active_children():
        if (found := _group_of(child, os.getpid())) not in _watched:
            _watched.add(found)
            Finalize(child, _cancel, (found,))  # unlike weakref's, it doesn't run in a forked child
