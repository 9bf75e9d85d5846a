// onloan.data.Field as the C layer takes it, and the leaves of a batch as Python gets them.
#pragma once

#include "pybind/support/core.h"

#include "imperative/data/batch.h"

typedef struct ol_py_field {
  ol_field field; // owns its tensors
  ol_target target;
  bool has_mask;
  bool is_plain; // it asks for no more than a dtype and a fill
  int64_t axes[OL_MAX_RANK];
} ol_py_field;

// `value` is a Field or None. Call ol_py_release_field afterwards, even on failure.
int ol_py_parse_field(PyObject *value, ol_py_field *field);
void ol_py_release_field(const ol_py_field *field);

// A Variable, or a pair of them if there is a mask, each through `output` unless that is None.
// Steals the tensors.
PyObject *ol_py_leaf_steal(ol_tensor *values, ol_tensor *mask, PyObject *output);
