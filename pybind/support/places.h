// The place classes. Each place is a single object.
#pragma once

#include "pybind/support/core.h"

// A new reference; `place` is valid.
PyObject *ol_py_place_object(ol_place place);

// Leaves `place` alone if `value` is NULL or None.
int ol_py_parse_place(PyObject *value, ol_place *place);

// Teaches multiprocessing to send handles. That imports it, so it waits for the first mention of
// SharedPlace. Cheap after the first call.
int ol_py_enable_handles(void);
