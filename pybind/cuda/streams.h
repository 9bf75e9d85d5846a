// Finds the streams of the libraries that device memory is exchanged with.
#pragma once

#include "pybind/support/core.h"

#include "imperative/dlpack/types.h"

// Call before an exchange on a CUDAPlace. Once torch has started CUDA, tracks its streams there.
int ol_py_track_streams(ol_place place);

// Both order the uses of a view on CUDAPlace, which has just been imported, after its producer's
// stream: for a struct from an exchange table, and for one from `__dlpack__`.
int ol_py_order_import(const ol_tensor *view, const DLPackExchangeAPI *table);
int ol_py_order_capsule_import(const ol_tensor *view, PyObject *producer);
