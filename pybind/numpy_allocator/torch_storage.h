// The pin on a torch tensor's memory. A reference to the tensor is none: `tensor.data = other`
// drops its storage, and `resize_` and `share_memory_` free the storage's memory.
#pragma once

#include "pybind/support/core.h"

int ol_py_setup_torch_storage(void);

// Sets `storage` to a new reference if `value` is a torch tensor, or with `forwards` a proxy for
// one; otherwise to NULL.
int ol_py_find_torch_storage(PyObject *value, bool forwards, PyObject **storage);

// The storage's present memory.
int ol_py_read_torch_storage(PyObject *storage, ol_block *block);

// An object that keeps the memory at `address` valid, which lies in the tensor's storage. The
// storage is on the host, and is never resizable again, as after `tensor.numpy()`.
PyObject *ol_py_pin_torch_storage(PyObject *tensor, PyObject *storage, const void *address);
