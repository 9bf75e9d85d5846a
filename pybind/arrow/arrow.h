// Arrow's PyCapsule interface.
#pragma once

#include "pybind/support/core.h"

#include "imperative/arrow/data.h"

// Gives one reference to all the data of a value whose type is Arrow's. If `numbers` isn't NULL, a
// type that can't become that dtype, which may be OL_DTYPE_ANY, is refused before a stream is read.
ol_arrow_data *ol_py_read_arrow(PyObject *value, const ol_dtype *numbers);

// A tuple of the names of a table's columns.
PyObject *ol_py_arrow_names(const struct ArrowSchema *schema);

// A pair of capsules, on structs that count as released until the caller fills them.
PyObject *ol_py_create_arrow_capsules(struct ArrowSchema **schema, struct ArrowArray **array);

// Variable.__arrow_c_array__ and __arrow_array__
PyObject *ol_py_variable_arrow_array(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                     PyObject *kwnames);
PyObject *ol_py_variable_pyarrow_array(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                       PyObject *kwnames);

#define OL_PY_ARROW_SCHEMA "arrow_schema"
#define OL_PY_ARROW_ARRAY "arrow_array"
#define OL_PY_ARROW_STREAM "arrow_array_stream"
