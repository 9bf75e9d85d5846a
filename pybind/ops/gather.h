// Subscripts that hold index arrays or masks.
#pragma once

#include "pybind/support/core.h"

// Whether an item of a subscript is an array of indices or a mask, and not a basic index.
bool ol_py_is_index_array(PyObject *item);

// Such an item as a tensor of integers, or of truth values with at least one axis.
ol_tensor *ol_py_as_index_array(PyObject *item);

// `self[key]` for a key with at least one such item.
PyObject *ol_py_gather(PyObject *self, PyObject *key);

// `self[items] = value`, likewise; in numpy_assignment.c.
int ol_py_scatter(PyObject *self, Py_ssize_t count, PyObject *const *items, PyObject *value);
