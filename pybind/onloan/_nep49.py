"""Switching NumPy's NEP 49 handler, which belongs to a thread or asyncio task."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from . import _core


def swap_handler(handler: object) -> object:
    # Changes no setting. Every ufunc looks up NumPy's error state, which is slow while that context
    # variable is unset and another, such as the handler, is set.
    np.seterr()
    return _core.swap_numpy_handler(handler)


@contextmanager
def using_handler(handler: object) -> Iterator[None]:
    previous = swap_handler(handler)
    try:
        yield
    finally:
        _core.swap_numpy_handler(previous)
