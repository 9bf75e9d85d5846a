// torch's tensors: the states that their memory doesn't show, and the pin on that memory. A
// reference to a tensor is no pin: `tensor.data = other` drops its storage, and `resize_` and
// `share_memory_` free the storage's memory.
#pragma once

#include "pybind/peers/types.h"

// For a tensor whose type has an exchange table, which skips the checks of `__dlpack__`. Returns 1
// if it needs a gradient, or is lazily conjugated or negated.
int ol_py_torch_hides_state(PyObject *tensor, bool is_complex);

// Sets `storage` to a new reference if `value` is a torch tensor or a proxy for one; otherwise to
// NULL. With `refuses_negated`, raises BufferError if the memory holds the values' negatives.
int ol_py_torch_storage_of(PyObject *value, bool refuses_negated, PyObject **storage);

// The storage's present memory. Asking gives a lazy clone memory of its own.
int ol_py_torch_read_storage(PyObject *storage, ol_block *block);

// Whether the value is a tensor whose storage has no memory, which an old torch's `__array__` would
// export all the same. Leaves a pending exception as it is.
bool ol_py_torch_lacks_memory(PyObject *value);

// A new reference to the tensor, or to a view of it as uint8 if this torch exports no bools. Its
// `__array__` would take over otherwise, and share them with no pin.
PyObject *ol_py_torch_bools_as_bytes(PyObject *tensor);

// Raises BufferError if `data`, which an export gave, is no real address.
int ol_py_torch_check_address(PyObject *storage, const void *data);

// Returns 1 with a reference that keeps the host memory at `address` valid. The storage is never
// resizable again, as after `tensor.numpy()`. A torch whose storages can't hand their memory over
// may still move it, so there this returns 0 and changes nothing, unless the caller `insists`.
int ol_py_torch_pin(PyObject *storage, const void *address, bool insists, PyObject **pin);

// Reading a tensor on the CPU without borrowing it, in two steps.

// Returns 1 if the value is a tensor that needs no gradient and isn't negated. May run Python code.
int ol_py_torch_is_plain(PyObject *value);

// For such a value: its elements, which are valid until Python code runs or the GIL is released.
// `strides` is room for `capacity` axes. Runs no Python code. Returns false, with no exception, if
// the value needs an import after all.
bool ol_py_torch_peek(PyObject *value, ol_strided *elements, int64_t *strides, int capacity);
