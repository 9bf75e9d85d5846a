// The operators and methods of a Variable that NumPy computes.
#pragma once

#include "pybind/variable/methods.h"

// `ufunc(a, b)` if the ufunc is one of those operators; otherwise NULL with no exception.
PyObject *ol_py_try_numpy_operator(const PyObject *ufunc, PyObject *a, PyObject *b);
