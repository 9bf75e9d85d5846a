// Paddle's tensors.
#pragma once

#include "pybind/support/names.h"

// Its exchange table skips the check of `__dlpack__`. Returns 1 if the tensor needs a gradient.
static inline int ol_py_paddle_hides_state(PyObject *tensor) {
  return ol_py_has_truth(PyObject_GetAttr(tensor, ol_py_names.stop_gradient), false);
}
