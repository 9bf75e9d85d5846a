// Tables, column by column.
#ifndef OL_PYBIND_CONVERT_TABLES_H
#define OL_PYBIND_CONVERT_TABLES_H

#include "pybind/support/core.h"

// A new dict of the columns by name, or None if `value` is no table. A column is for the conversion
// alone, which takes it any number of times and only then looks at its type. A stream is read here.
PyObject *ol_py_table_columns(PyObject *value);

#endif
