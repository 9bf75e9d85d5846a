"""Another user of the GPU, written on the driver API so that it runs on the double too."""

import contextlib
import ctypes
import functools
import threading
from ctypes import byref, c_size_t, c_void_p

from dlpack_structs import Export, look_inside

import onloan as ol

CPU, GPU, PINNED = ol.CPUPlace(), ol.CUDAPlace(0), ol.CUDAPinnedPlace()
MIB = 1 << 20
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2

driver = ctypes.CDLL("libcuda.so.1")
libc = ctypes.CDLL(None)


def call(name, *arguments):
    assert (result := getattr(driver, name)(*arguments)) == 0, f"{name} gave {result}"


def output_of(name, *arguments, kind=c_void_p):
    value = kind()
    call(name, byref(value), *arguments)
    return value.value


def count_devices():
    call("cuInit", 0)
    return output_of("cuDeviceGetCount", kind=ctypes.c_int)


@contextlib.contextmanager
def context(ordinal=0):
    call("cuInit", 0)
    device = output_of("cuDeviceGet", ordinal, kind=ctypes.c_int)
    call("cuCtxPushCurrent_v2", c_void_p(output_of("cuDevicePrimaryCtxRetain", device)))
    try:
        yield
    finally:
        output_of("cuCtxPopCurrent_v2")


class Stream:
    """A new stream of the other library's, or the stream with the given number."""

    def __init__(self, handle=None, device=0, blocking=False):
        self.device = device
        with context(device):
            self.handle = handle or output_of("cuStreamCreate", 0 if blocking else 1)

    def submit(self, name, *arguments):
        with context(self.device):
            call(name, *arguments)
        return self

    def dawdle(self, seconds=0.05):
        delay = c_void_p(int(seconds * 1e6))
        return self.submit("cuLaunchHostFunc", c_void_p(self.handle), libc.usleep, delay)

    def fill(self, address, byte, size):
        where = c_void_p(address), byte, c_size_t(size)
        return self.submit("cuMemsetD8Async", *where, c_void_p(self.handle))

    def copy(self, to, source, size):
        where = c_void_p(to), c_void_p(source), c_size_t(size)
        return self.submit("cuMemcpyAsync", *where, c_void_p(self.handle))

    def synchronize(self):
        return self.submit("cuStreamSynchronize", c_void_p(self.handle))

    def destroy(self):
        return self.submit("cuStreamDestroy_v2", c_void_p(self.handle))

    @contextlib.contextmanager
    def capturing(self):
        """Captures a graph in the strictest mode, and fails if the block invalidated it."""
        self.submit("cuStreamBeginCapture_v2", c_void_p(self.handle), 0)
        try:
            yield self
        finally:
            self.submit("cuStreamEndCapture", c_void_p(self.handle), byref(c_void_p()))

    @contextlib.contextmanager
    def held(self, patience=10):
        """Holds the stream up until the block ends, and fails if the block waited for it."""
        flag = ctypes.c_uint32.from_address(spare_flags().pop())
        flag.value = 0
        # Not a host function, since those may run in turn and so hold up other streams too.
        where = c_void_p(ctypes.addressof(flag))
        self.submit("cuStreamWaitValue32_v2", c_void_p(self.handle), where, 1, 0)
        watchdog = threading.Timer(patience, setattr, [flag, "value", 1])
        watchdog.start()
        try:
            yield self
            assert not flag.value, "something waited for the stream"
        finally:
            watchdog.cancel()
            flag.value = 1
            self.synchronize()
            spare_flags().append(where.value)


@functools.cache
def spare_flags():
    """Addresses in pinned memory, all made at once since that may wait for the device."""
    with context():
        first = output_of("cuMemHostAlloc", c_size_t(4096), 1)
    return list(range(first, first + 4096, 64))


def synchronize_device(ordinal=0):
    with context(ordinal):
        call("cuCtxSynchronize")


def fetch(variable):
    return variable.to(CPU).numpy()


def capsule_address(capsule):
    return look_inside(capsule).data


class Producer(Export):
    """Unsigned integers in device memory that onloan has never seen."""

    def __init__(self, count, itemsize=1, byte_offset=0):
        with context():
            self.data = output_of("cuMemAlloc_v2", c_size_t(count * itemsize + byte_offset))
        where = {"data": self.data, "device": (2, 0), "byte_offset": byte_offset}
        super().__init__((count,), dtype=(1, 8 * itemsize, 1), **where)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None, **_):
        assert stream != 0
        return self.capsule()

    def free(self):
        with context():
            call("cuMemFree_v2", c_void_p(self.data))
