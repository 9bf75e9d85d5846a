// A tensor's memory as an ndarray or a buffer.
#ifndef OL_PYBIND_VARIABLE_EXPORTS_H
#define OL_PYBIND_VARIABLE_EXPORTS_H

#include "pybind/support/core.h"

// An ndarray on the tensor's memory, which counts as a live access until it dies. It is writable if
// the tensor is and `writable` allows it.
PyObject *ol_py_to_array(const ol_tensor *tensor, bool writable);

// The allocation that `object` keeps alive, if it is a Variable or the base of an export; or NULL.
ol_allocation *ol_py_exported_allocation(PyObject *object);

#endif
