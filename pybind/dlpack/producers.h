// What a producer's type tells a consumer: its exchange table, and the states of its tensors that
// DLPack would lose.
#pragma once

#include "pybind/support/core.h"

#include "imperative/dlpack/types.h"

#define OL_PY_EXCHANGE_ATTRIBUTE "__dlpack_c_exchange_api__"
#define OL_PY_EXCHANGE_CAPSULE "dlpack_exchange_api"

// Whether the value has `__dlpack__`. Never fails.
bool ol_py_offers_capsules(PyObject *value);

// Exports through the exchange table. Returns 1; or 0 if only `__dlpack__` can say whether and how
// the value is exported; or -1. A torch tensor's struct is made in `room`, and has no deleter.
int ol_py_export_through_table(PyObject *value, DLManagedTensorVersioned *room, ol_dlpack *managed,
                               const DLPackExchangeAPI **table);

// Calls the deleter, which may run Python code, with any pending exception set aside.
void ol_py_release_dlpack(ol_dlpack managed);

// For a torch tensor, sets `pin` to a new reference that keeps the view's memory valid without the
// struct. torch's struct holds only the tensor, which may drop its memory or refer to the Variable.
int ol_py_pin_producer(PyObject *value, bool through_table, const ol_tensor *view, PyObject **pin);

// Reading a torch tensor on the CPU without borrowing or pinning it, in two steps.

// Returns 1 if the value is one, and its memory has its values. May run Python code.
int ol_py_is_plain_tensor(PyObject *value);

// For such a value: its aligned elements, which are valid until Python code runs or the GIL is
// released. `strides` is room for `capacity` axes. Runs no Python code. Returns false, with no
// exception, if the value needs an import after all.
bool ol_py_peek_tensor(PyObject *value, ol_strided *elements, int64_t *strides, int capacity);

// Raises BufferError for a view whose memory holds the negatives of its values.
int ol_py_refuse_negated(PyObject *value);
