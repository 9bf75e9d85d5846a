// One leaf of every sample as one batch.
#pragma once

#include "pybind/support/core.h"

typedef struct ol_py_destination {
  ol_place place;
  bool place_is_default; // then samples on a device stay there
  PyObject *output;      // a function for each Variable, or None
  // None, or a function that takes a batch in the samples' own dtype and the Field yet to apply.
  PyObject *postpone;
} ol_py_destination;

// `leaves` is a tuple that isn't empty, and `field` a Field or None. If one sample's conversion is
// what fails, sets `culprit` to its index.
PyObject *ol_py_stack_leaves(PyObject *leaves, PyObject *field,
                             const ol_py_destination *destination, Py_ssize_t *culprit);
