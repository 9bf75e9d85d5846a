// NEP 49 handlers, which give NumPy's own arrays their memory from a place's allocators.
#pragma once

#include "pybind/support/core.h"

// Its capsule owns it, and each array holds the capsule of the handler that made it.
typedef struct ol_py_handler {
  PyDataMem_Handler numpy;
  ol_place place;
  _Atomic bool is_closed; // its scope has ended, though tasks and arrays may still use it
  PyObject *outer;        // the capsule that it replaced; NULL once that can't be needed
  const PyDataMemAllocator *_Atomic fallback; // `outer`'s functions, if it is cancelled
} ol_py_handler;

// Returns the capsule. An exact handler keeps no spare room when an array is resized.
PyObject *ol_py_create_handler(ol_place place, bool is_exact, PyObject *outer);

// NULL if the capsule is NumPy's own handler or another library's.
ol_py_handler *ol_py_handler_in(PyObject *capsule);

// Passes its later requests on to `outer`, for a task whose handler can't be replaced from here.
void ol_py_cancel_handler(ol_py_handler *handler);
