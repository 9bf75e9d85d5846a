// Tables, column by column.
#pragma once

#include "pybind/support/core.h"

// A new dict of the columns by name, or None if `value` is no table. A column is for the conversion
// alone, which takes it any number of times and only then looks at its type. A stream is read here.
PyObject *ol_py_table_columns(PyObject *value);

// For an Arrow column of several chunks that can each be shared: a new list of read-only Variables,
// one for each, any of which keeps all alive. Otherwise None, and no stream has been used up.
PyObject *ol_py_share_chunks(PyObject *value);
