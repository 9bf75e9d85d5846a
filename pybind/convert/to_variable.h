// Python values as tensors. Every way in goes through these calls, and so has the same rules for
// numbers, missing values, masks and units. A call that returns a tensor gives one reference.
#pragma once

#include "pybind/support/core.h"

#include <onloan/requirements.h>

typedef struct ol_py_options {
  ol_dtype dtype; // may be OL_DTYPE_ANY
  ol_place place;
  bool place_is_default; // then any host place satisfies CPUPlace
  bool stays;            // a Variable or DLPack tensor stays where it is, whatever `place` says
  ol_copy_rule copy;
  bool freeze, non_blocking;
  bool ends_with_call; // the tensor won't outlive the present call, so it needs no lasting pin
  PyObject *fill;      // for missing values; may be NULL or None
  const char *remedy;  // the last sentence of a CopyNeededError; NULL for to_variable's
} ol_py_options;

// What to_variable does. A Variable that needs no copy gives its own tensor, graph and all.
ol_tensor *ol_py_as_tensor(PyObject *value, const ol_py_options *options);

// The source for a copy into `target`, which may be OL_DTYPE_ANY, once its values are known to fit.
// An array stays wherever and however it lies, so the tensor may be unaligned or byte-swapped, and
// have any dtype. It is good for the present call.
ol_tensor *ol_py_as_source(PyObject *value, ol_dtype target);

// A new tensor with the source's values. `reason` is NULL for a copy that was asked for.
ol_tensor *ol_py_copy_of(ol_tensor *source, ol_dtype dtype, ol_place place, const char *reason,
                         bool non_blocking);

// `destination[...] = value`
int ol_py_assign(ol_tensor *destination, PyObject *value, bool non_blocking);
