// onloan.data.Field as the C layer takes it, and the leaves of a batch as Python gets them.
#pragma once

#include "pybind/support/core.h"

#include "imperative/data/batch.h"

typedef struct ol_py_field {
  ol_batch_spec spec;
  bool is_plain;        // it asks for no more than a dtype and a fill
  bool pads_inner_axes; // or may, once the rank is known
  PyObject *companion;  // the name of the entry for its mask or offsets, or NULL
  PyObject *holder;     // keeps what the rest points to
} ol_py_field;

// Looks only at its type.
bool ol_py_is_field(PyObject *value);

// `value` is a Field or None. After success, end with ol_py_release_field.
const ol_py_field *ol_py_parse_field(PyObject *value);

static inline void ol_py_release_field(const ol_py_field *field) { Py_XDECREF(field->holder); }

// A Variable, or a pair of them if there is a companion, each through `output` unless that is
// None. Steals the tensors.
PyObject *ol_py_leaf_steal(ol_tensor *values, ol_tensor *companion, PyObject *output);
