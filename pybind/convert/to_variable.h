// Python values as tensors. Each function that returns a tensor gives the caller one reference.
#ifndef OL_PYBIND_CONVERT_TO_VARIABLE_H
#define OL_PYBIND_CONVERT_TO_VARIABLE_H

#include "pybind/support/core.h"

#include <onloan/requirements.h>

typedef struct ol_py_options {
  ol_dtype dtype; // may be OL_DTYPE_ANY
  ol_place place;
  bool place_is_default; // then any host place satisfies CPUPlace
  bool stays;            // a Variable or DLPack tensor stays where it is, whatever `place` says
  ol_copy_rule copy;
  bool freeze, non_blocking;
} ol_py_options;

// What to_variable does. A Variable that needs no copy gives its own tensor, graph and all.
ol_tensor *ol_py_as_tensor(PyObject *value, const ol_py_options *options);

// The value wherever and however it lies, so possibly unaligned or byte-swapped: for the source of
// a copy. Python numbers that don't fit the `target` dtype raise; that may be OL_DTYPE_ANY.
ol_tensor *ol_py_as_source(PyObject *value, ol_dtype target);

// A new tensor with the source's values. `reason` is NULL for a copy that was asked for.
ol_tensor *ol_py_copy_of(ol_tensor *source, ol_dtype dtype, ol_place place, const char *reason,
                         bool non_blocking);

// `destination[...] = value`
int ol_py_assign(ol_tensor *destination, PyObject *value, bool non_blocking);

#endif
