// What other libraries' arrays carry besides their elements: masks and units.
#pragma once

#include "pybind/support/core.h"

// Returns 1, with a new reference to a bool ndarray, if `value` is a masked array in which
// something is masked. Otherwise 0, or -1.
int ol_py_find_mask(PyObject *value, PyArrayObject **mask);

// Raises the TypeError for a mask that would be lost, and returns -1.
int ol_py_raise_masked(PyArrayObject *mask);

// Raises TypeError if `value` is a quantity with a physical unit.
int ol_py_refuse_unit(PyObject *value);

// Raises TypeError if the elements of `value` alone would misrepresent it.
int ol_py_refuse_mask_or_unit(PyObject *value);
