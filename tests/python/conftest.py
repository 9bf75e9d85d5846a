import contextlib
import gc
import importlib.metadata
import signal

import numpy as np
import pytest

import onloan as ol

# A shell's background job starts with Ctrl-C ignored, and the tests that send it would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)

# This release's import keeps the locals of all its callers for good, which would look like a leak.
with contextlib.suppress(importlib.metadata.PackageNotFoundError):
    if importlib.metadata.version("torch").startswith("2.1."):
        importlib.import_module("torch")


@pytest.fixture
def random():
    return np.random.default_rng(20270102)


@pytest.fixture
def plain_reports(monkeypatch):
    """Where the pool can't serve torch, reports end by saying so once any test has imported it."""
    if not ol._core.HAS_LINUX_PARTS:
        monkeypatch.setattr("onloan.testing._arrays.take_tensors", lambda exits: None)


@pytest.fixture
def no_leaks():
    """Fails a test that leaves more allocated or borrowed than it found."""

    def held():
        ol.synchronize()
        stats = ol.memory.stats()
        return stats.allocated, stats.borrowed, stats.live_borrows, stats.pending_releases

    before = held()
    yield
    if held() != before:
        gc.collect()
    assert all(now <= then for now, then in zip(held(), before, strict=True)), (held(), before)
