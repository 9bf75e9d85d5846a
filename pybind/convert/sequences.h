// Python numbers, alone or in nested sequences.
#ifndef OL_PYBIND_CONVERT_SEQUENCES_H
#define OL_PYBIND_CONVERT_SEQUENCES_H

#include "pybind/support/core.h"

// Whether NumPy would read `value` item by item, and not as an array.
bool ol_py_is_plain_sequence(PyObject *value);

// The fast path, for even lists and tuples of only floats or only ints. Returns 1 with a float64 or
// int64 tensor, 0 if the value is anything else or doesn't fit the `target` dtype, or -1.
int ol_py_build_from_numbers(PyObject *value, ol_dtype target, ol_tensor **tensor);

// NumPy's way. Refuses masks and gradients at any depth, since they would be lost, and numbers that
// don't fit `target`.
PyObject *ol_py_array_of_sequence(PyObject *value, ol_dtype target);

#endif
