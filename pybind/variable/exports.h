// A tensor's memory as an ndarray or a buffer.
#pragma once

#include "pybind/support/core.h"

// An ndarray on the tensor's memory, which counts as a live access until it dies. It is writable if
// the tensor is and `writable` allows it.
PyObject *ol_py_to_array(const ol_tensor *tensor, bool writable);

// For a protocol through which other code takes the values unasked. Raises `error` if the Variable
// needs a gradient and calls are being recorded, since that code would drop the gradient.
int ol_py_check_implicit_export(PyObject *variable, PyObject *error);
