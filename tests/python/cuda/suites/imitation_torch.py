"""As much of a CUDA build of torch as onloan looks at, on the streams of other_library."""

import contextlib
import ctypes
import itertools
import sys
import threading
from types import SimpleNamespace

from dlpack_structs import TABLE, FromObject, Table, new_capsule
from other_library import LEGACY_STREAM, Producer, Stream

POOL_SIZE = 32
pools = {priority: [Stream() for _ in range(POOL_SIZE)] for priority in (0, -1, -2, -3)}
turns = {priority: itertools.cycle(pool) for priority, pool in pools.items()}
current = threading.local()


class PoolStream:
    def __init__(self, device=0, priority=0):
        self.cuda_stream = next(turns[priority]).handle

    @staticmethod
    def priority_range():
        return 0, -3


@contextlib.contextmanager
def using(stream):
    current.handle = stream.handle
    try:
        yield stream
    finally:
        del current.handle


def export(variable):
    """The capsule that torch.from_dlpack would take."""
    return variable.__dlpack__(stream=getattr(current, "handle", LEGACY_STREAM))


def give_struct(tensor, out):
    out[0] = tensor.address
    return 0


def give_stream(device_type, device, out):
    out[0] = getattr(current, "handle", None)
    return 0


table = Table(
    (1, 3),
    from_object=FromObject(give_struct),
    work_stream=dict(Table._fields_)["work_stream"](give_stream),
)


class Tensor(Producer):
    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(table), TABLE, None)


def install():
    sys.modules["torch"] = SimpleNamespace(Tensor=Tensor)
    sys.modules["torch.cuda"] = SimpleNamespace(Stream=PoolStream, is_initialized=lambda: True)
    sys.modules["torch.version"] = SimpleNamespace(cuda="13.0")
