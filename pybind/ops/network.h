// What other files need of the operators of networks.
#pragma once

#include "pybind/support/core.h"

// `a @ b` for any operands. `out` may be NULL.
PyObject *ol_py_matmul(PyObject *a, PyObject *b, PyObject *out);

// Fills in the hook through which large products reach NumPy's BLAS.
int ol_py_use_numpy_blas(PyObject *module);
