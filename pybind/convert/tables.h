// Tables, column by column.
#pragma once

#include "pybind/support/core.h"

// For a column that `open_table` has read, and whose several chunks can each be shared: a new list
// of read-only Variables, one for each, any of which keeps all alive. Otherwise None.
PyObject *ol_py_share_chunks(PyObject *value);
