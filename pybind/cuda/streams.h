// Finds the framework of memory/cuda/streams.h, which is a CUDA build of torch with an exchange
// table. Both calls do nothing for a place other than CUDAPlace.
#pragma once

#include "pybind/support/core.h"

#include "imperative/dlpack/types.h"

// Call before an export from the place.
int ol_py_find_framework(ol_place place);

// For a view that has just been imported through `table`.
int ol_py_follow_import(const ol_tensor *view, const DLPackExchangeAPI *table);
