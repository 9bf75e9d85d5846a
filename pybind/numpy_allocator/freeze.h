// Counted freezes of an array's writeable flag.
#pragma once

#include "pybind/support/core.h"

typedef struct ol_py_freeze ol_py_freeze;

// Clears the flag, without keeping the array alive. Gives NULL for an array that is read-only in
// its own right.
int ol_py_freeze_array(PyArrayObject *array, ol_py_freeze **freeze);

// The last thaw of an array sets the flag again. Never fails. `held` is what the caller has
// kept alive since the freeze, or NULL: the collector clears the weak references to an array that a
// finalizer then resurrects.
void ol_py_thaw(ol_py_freeze *freeze, PyObject *held);

int ol_py_was_writable(PyArrayObject *array);

// NumPy's headers leave this flag out. Its arrays, the results of np.broadcast_arrays, warn when
// they are written, and export read-only buffers.
#define OL_NPY_WARN_ON_WRITE (1U << 31)

// Whether the array would be writable without freezes: 1, 0, or -1 on failure.
static inline int ol_py_is_writable(PyArrayObject *array) {
  if (OL_UNLIKELY((unsigned)PyArray_FLAGS(array) & OL_NPY_WARN_ON_WRITE)) return 0;
  return OL_LIKELY(PyArray_ISWRITEABLE(array)) ? 1 : ol_py_was_writable(array);
}
