// The runtime hooks, for CPython.
#pragma once

#include "pybind/support/core.h"

#include "memory/core/borrow.h"

// Whether this thread holds the GIL, or has a thread state attached where there is none.
// Any thread, at any time, even after finalization.
bool ol_py_is_attached(void);

// While the GIL's holder has this set, the C layers neither release the GIL nor run a finalizer, so
// no Python object can change. Never set where there is no GIL.
extern bool ol_py_keeps_gil;

// ol_borrow_end, with any pending exception set aside meanwhile.
void ol_py_end_borrow(ol_borrow *borrow);
