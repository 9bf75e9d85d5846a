// Elementwise operators on Python values.
#pragma once

#include "pybind/ops/operands.h"

// `values` are as many as the operator takes. Returns a new Variable, or `out` unless that is NULL.
PyObject *ol_py_apply(ol_elementwise op, PyObject *const *values, PyObject *out);

// Whether an operator stands in for this ufunc of NumPy's, called with so many operands.
bool ol_py_find_ufunc(const PyObject *ufunc, Py_ssize_t operand_count, ol_elementwise *op);
