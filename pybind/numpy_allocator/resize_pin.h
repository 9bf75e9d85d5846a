// Counted pins against resizing, for the owners that no weak reference or buffer export stops:
// - ctypes.resize ignores exports, but refuses an object that says it doesn't own its memory.
// - The collector clears the weak references to a subclass of ndarray even if a finalizer then
//   resurrects it. NumPy also refuses to resize an array that has a base, and None reads as none.
#pragma once

#include "pybind/support/core.h"

typedef struct ol_py_resize_pin ol_py_resize_pin;

// Gives NULL unless `object` is an ndarray, which the caller keeps alive, or a ctypes object that
// owns its memory.
int ol_py_create_resize_pin(PyObject *object, ol_py_resize_pin **pin);

// Never fails.
void ol_py_release_resize_pin(ol_py_resize_pin *pin);
