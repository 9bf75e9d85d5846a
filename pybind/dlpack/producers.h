// How a producer is asked for its struct, and how its memory is kept valid afterwards.
#pragma once

#include "pybind/peers/types.h"

// Exports through the exchange table. Returns 1; or 0 if only `__dlpack__` can say whether and how
// the value is exported; or -1. A torch tensor's struct is made in `room`, and has no deleter.
int ol_py_export_through_table(PyObject *value, DLManagedTensorVersioned *room, ol_dlpack *managed,
                               const DLPackExchangeAPI **table);

// Calls the deleter, which may run Python code, with any pending exception set aside.
void ol_py_release_dlpack(ol_dlpack managed);

// What keeps a view valid in place of torch's struct, which holds only the tensor. That may drop
// its memory, or refer to the Variable. Steals the reference to the storage.
ol_lender ol_py_storage_lender(PyObject *storage);
