// A GC proxy shows a borrow's references to the cycle collector. A borrow has one set of references
// however many Variables use it, so those Variables all refer to one proxy, which reports them.
#pragma once

#include "pybind/variable/variable.h"

// For a Variable on an OL_ALLOCATION_COLLECTABLE allocation. Has the collector track it.
int ol_py_attach_gc_proxy(ol_py_variable *variable);

// Before the Variable releases its tensor.
void ol_py_detach_gc_proxy(ol_py_variable *variable);
