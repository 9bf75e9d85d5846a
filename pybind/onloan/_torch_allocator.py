"""Which torches pybind/memory/torch_allocator.c may serve."""

import importlib
import os
import sys

from . import _core
from ._scope import Exits

# torch promises no ABI. Raise the ceiling only once `tools/torch-headers` passes on that release.
OLDEST, NEWEST = (2, 1), (2, 16)
WITH_STREAM_INFO = (2, 16)


def take_tensors(exits: Exits) -> None:
    """Imports torch, and serves its CPU tensors until the scope ends. Or raises RuntimeError."""
    torch = importlib.import_module("torch")
    version = str(torch.__version__)
    system = sys.platform, os.uname().machine
    if system != ("linux", "x86_64"):
        raise RuntimeError(f"onloan serves torch only on linux x86_64, not on {' '.join(system)}")
    release = tuple(int(part) if part.isdecimal() else -1 for part in version.split(".")[:2])
    if not OLDEST <= release <= NEWEST:
        known = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
        raise RuntimeError(f"onloan knows the allocators of torch {known}, not that of {version}")
    _core.open_torch_allocator(exits, release >= WITH_STREAM_INFO)
