// Single elements: the values that indexing gives, and stores that need no view.
#pragma once

#include "pybind/variable/variable.h"

// A read-only copy of the element of `base` at `address`. It has rank 0, and no graph.
ol_tensor *ol_py_copy_element(const ol_tensor *base, const char *address);

// ol_py_variable_steal for such a copy; see ol_py_is_element.
static inline PyObject *ol_py_element_steal(ol_tensor *tensor) {
  PyObject *variable = ol_py_variable_steal(tensor);
  if (variable) ((ol_py_variable *)variable)->is_element = true;
  return variable;
}

// Stores a number that converts simply. Returns 1 if it did, and 0 if the general assignment must
// convert the value or refuse the write.
int ol_py_store_element(const ol_tensor *base, char *address, PyObject *value);
