"""torch's storages, tensors and loaders, for pybind/peers/torch.c and onloan.data."""

import functools
import importlib
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .._core import Variable


def _move_ownership(storage: Any) -> tuple[Any, int, int]:
    """Gives the memory to a new storage, which nobody else can resize, share or lazily clone.

    `storage` becomes a slice of that. A slice keeps its parent alive and isn't resizable. The
    address never changes, so other threads may go on using it.
    """
    owner = storage[:]
    view = owner[:]
    note = weakref.ref(owner), storage.data_ptr(), storage.nbytes()
    # One call from C, since an interrupt between the two swaps would free the memory.
    list(map(type(storage)._swap_data_ptr_, (storage, owner), (view, view)))
    return note


def protect(storage: Any, insists: bool) -> Any:
    """Keeps a host storage from moving its memory, and leaves a note of that on it.

    Returns the note: the new owner and its memory, or None. False if it can't be done safely.
    """
    view = sys.modules["torch"].empty(0, dtype=sys.modules["torch"].uint8, device="cpu")
    view.set_(storage)
    # torch knows shared and page-locked memory by its owner, and never moves either.
    stays = storage.is_shared() or view.is_pinned()
    if not stays and hasattr(storage, "_swap_data_ptr_"):
        storage._onloan_owner = _move_ownership(storage)
        return storage._onloan_owner
    if not (stays or insists):
        return False
    view.numpy()  # the one public call that makes a storage non-resizable
    if stays:
        storage._onloan_owner = None
    return None


@functools.cache
def _exchanges_bools() -> bool:
    return bool(importlib.import_module("torch").__version__ >= "2.3")


def bools_as_bytes(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    return tensor if _exchanges_bools() or tensor.dtype != torch.bool else tensor.view(torch.uint8)


@functools.cache
def from_variable() -> Callable[[Variable], Any]:
    torch = importlib.import_module("torch")
    share: Callable[[Variable], Any] = torch.from_dlpack
    if _exchanges_bools():
        return share

    def share_without_bools(variable: Variable) -> Any:
        try:
            return share(variable)
        except RuntimeError:
            if variable.dtype != bool:
                raise
        return share(variable.astype("uint8")).view(torch.bool)

    return share_without_bools


def collate(samples: tuple[Any, ...]) -> Any:
    """For a type that answers torch's functions itself, such as a subclass of Tensor."""
    return importlib.import_module("torch.utils.data").default_collate(list(samples))


def is_worker() -> bool:
    """Whether this process is a DataLoader's worker."""
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def reduce_tensor(tensor: Any) -> Any:
    """What torch has multiprocessing do with a tensor."""
    return importlib.import_module("torch.multiprocessing.reductions").reduce_tensor(tensor)
