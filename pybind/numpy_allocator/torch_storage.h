// The pin on a torch tensor's memory. A reference to the tensor is none: `tensor.data = other`
// drops its storage, and `resize_` and `share_memory_` free the storage's memory.
#ifndef OL_PYBIND_NUMPY_ALLOCATOR_TORCH_STORAGE_H
#define OL_PYBIND_NUMPY_ALLOCATOR_TORCH_STORAGE_H

#include "pybind/support/core.h"

int ol_py_setup_torch_storage(void);

// Sets `storage` to a new reference if `value` is a torch tensor, or with `forwards` a proxy for
// one; otherwise to NULL.
int ol_py_find_torch_storage(PyObject *value, bool forwards, PyObject **storage);

// An object that keeps the present memory of the tensor's storage valid. The storage is on the
// host, and is never resizable again, as after `tensor.numpy()`.
PyObject *ol_py_pin_torch_storage(PyObject *tensor, PyObject *storage);

#endif
