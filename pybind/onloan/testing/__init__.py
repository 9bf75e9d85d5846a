"""Scopes that test any code that allocates arrays. Within them, NumPy's arrays come from onloan."""

from ._injection import each_allocation_failure, fail_allocation
from ._scopes import debug_allocator, no_copies, no_leaks, peak_below

__all__ = [
    "debug_allocator",
    "each_allocation_failure",
    "fail_allocation",
    "no_copies",
    "no_leaks",
    "peak_below",
]
