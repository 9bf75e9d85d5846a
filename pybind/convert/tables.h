// Tables, column by column.
#pragma once

#include "pybind/support/core.h"

#include "imperative/arrow/data.h"

// Arrow data that `read_column` has read. In Python it is a capsule, which the conversion takes.
typedef struct ol_py_column {
  ol_arrow_data *data; // the capsule's
  int64_t field;       // or OL_ARROW_WHOLE
  const struct ArrowSchema *schema;
} ol_py_column;

bool ol_py_is_column(PyObject *value);
int ol_py_parse_column(PyObject *capsule, ol_py_column *column);
PyObject *ol_py_wrap_column(ol_arrow_data *data, int64_t field);

// Calls `use` on the column as data of its own. If the struct around it has a null, this gives that
// row's number instead.
PyObject *ol_py_use_column(const ol_py_column *column, PyObject *(*use)(ol_arrow_data *data));
