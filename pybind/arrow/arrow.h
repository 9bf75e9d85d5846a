// Arrow's PyCapsule interface.
#pragma once

#include "pybind/support/core.h"

#include "imperative/arrow/data.h"

// What to read of a producer.
typedef enum ol_py_arrow_use {
  OL_PY_ARROW_ANYTHING,
  OL_PY_ARROW_NUMBERS, // raises for a type that won't convert, before a stream is used up
  OL_PY_ARROW_COLUMN,  // treats a table as no producer, likewise
  OL_PY_ARROW_TABLE,   // treats anything but a table so
} ol_py_arrow_use;

// Never fails.
bool ol_py_is_arrow_producer(PyObject *value);

// Whether it is one whose type has neither DLPack nor CUDA's array interface. Asking the instance
// for those would run Polars' slow `__getattr__`.
bool ol_py_offers_only_arrow(PyObject *value);

// Returns 1 with a reference to the producer's data; 0 if `value` is no producer, or fails as one
// and is an array too; or -1. `wanted` is the dtype that the numbers will become, or OL_DTYPE_ANY.
int ol_py_read_arrow(PyObject *value, ol_py_arrow_use use, ol_dtype wanted, ol_arrow_data **data);

// Whether `value` is one of PyArrow's arrays of integers or floats. Never fails.
bool ol_py_is_pyarrow_numbers(PyObject *value);

// A read-only tensor on such an array; or NULL, with no exception, to leave it to ol_py_read_arrow.
ol_tensor *ol_py_share_pyarrow_numbers(PyObject *value);

// Variable.__arrow_c_array__
PyObject *ol_py_variable_arrow_array(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                     PyObject *kwnames);

int ol_py_set_up_arrow(void);

#define OL_PY_ARROW_SCHEMA "arrow_schema"
#define OL_PY_ARROW_ARRAY "arrow_array"
#define OL_PY_ARROW_STREAM "arrow_array_stream"
