// Version 3 of `__cuda_array_interface__`, both ways.
#pragma once

#include "pybind/support/core.h"

// Variable's getter.
PyObject *ol_py_variable_cuda_array_interface(PyObject *self, void *closure);

// Returns 1 with a tensor that shares the value's device memory, which may be unaligned, or 0 if
// the value has no such interface.
int ol_py_take_cuda_array(PyObject *value, ol_tensor **tensor);
