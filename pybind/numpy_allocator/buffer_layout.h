// The layout of a Py_buffer, in onloan's terms.
#pragma once

#include "pybind/support/core.h"

// Returns false unless the buffer is a strided array whose format is one number. `strides` is room
// for OL_MAX_RANK, for an exporter that gives none.
bool ol_py_buffer_elements(const Py_buffer *view, int64_t *strides, ol_strided *elements);
