// A GC proxy shows a borrow's references to the cycle collector.
#pragma once

#include "pybind/variable/variable.h"

// For a Variable on an OL_ALLOCATION_COLLECTABLE allocation. Has the collector track it.
int ol_py_attach_gc_proxy(ol_py_variable *variable);

// Before the Variable releases its tensor.
void ol_py_detach_gc_proxy(ol_py_variable *variable);
