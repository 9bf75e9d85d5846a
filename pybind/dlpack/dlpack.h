// DLPack objects as the rest of the extension meets them.
#pragma once

#include "pybind/support/core.h"

#include <onloan/dlpack.h>

// For to_variable, on a value that is neither an ndarray nor a Variable. Returns 1 with a tensor on
// the producer's memory, which may be unaligned; 0 if `value` is no producer, or refuses DLPack and
// has other protocols; or -1. With `never_copy`, a producer that could only hand out a copy counts
// as refusing. The tensor is good for the present call, and the producer is left as it was.
int ol_py_take_dlpack(PyObject *value, bool never_copy, ol_tensor **tensor);

// Makes such a tensor good for as long as it lives, and does nothing to any other. Returns 1; or 0
// if it must be copied instead, which never happens if the caller `insists`; or -1.
int ol_py_keep_import(const ol_tensor *tensor, bool insists);

// A Variable on the struct's memory, or on a copy if that is unaligned. Steals the struct only
// on success.
PyObject *ol_py_variable_from_dlpack(struct DLManagedTensorVersioned *managed);
