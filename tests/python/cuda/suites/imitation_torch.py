"""As much of a CUDA build of torch as onloan looks at, on the streams of other_library."""

import contextlib
import ctypes
import sys
import threading
from types import SimpleNamespace

from dlpack_structs import TABLE, FromObject, Table, new_capsule
from other_library import LEGACY_STREAM, Producer

current = threading.local()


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


def install(has_table=True):
    """torch 2.9 and older have no exchange table. onloan looks once in a process."""
    sys.modules["torch"] = SimpleNamespace(Tensor=Tensor if has_table else Producer)
    sys.modules["torch.cuda"] = SimpleNamespace()
    sys.modules["torch.version"] = SimpleNamespace(cuda="13.0")
