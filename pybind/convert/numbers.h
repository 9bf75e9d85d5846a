// Reads Python's numbers and NumPy's scalars as they are. The rules for arrays then apply to them.
#pragma once

#include "pybind/peers/types.h"

#include "imperative/copy/rules.h"

// Never fails. The number's dtype is int64 or else uint64, or OL_DTYPE_ANY if neither holds it.
// Returns -1 if it is negative, and otherwise 1.
static inline int ol_py_read_int(PyObject *value, ol_number *number) {
  int overflow = 0;
  int64_t bits = PyLong_AsLongLongAndOverflow(value, &overflow);
  const int sign = overflow ? overflow : bits < 0 ? -1 : 1;
  number->dtype = overflow < 0 ? OL_DTYPE_ANY : overflow ? OL_UINT64 : OL_INT64;
  if (OL_UNLIKELY(overflow > 0)) {
    bits = (int64_t)PyLong_AsUnsignedLongLong(value);
    if (bits == -1 && PyErr_Occurred() && ol_py_forgive(PyExc_OverflowError) == 0)
      number->dtype = OL_DTYPE_ANY;
  }
  memcpy(number->item.bytes, &bits, sizeof bits);
  return sign;
}

static inline bool ol_py_is_missing(PyObject *value) {
  return value == Py_None || ol_py_is(value, OL_PY_PANDAS_NA);
}

// A Python number, a NumPy scalar, None or pandas' NA.
bool ol_py_is_number(PyObject *value);

// Reads one, and adds it to `contents`. A missing value is read as NaN.
int ol_py_read_number(PyObject *value, const ol_target *target, ol_number *number,
                      ol_contents *contents);

// Sets the target's fill, unless `fill` is NULL or None.
int ol_py_read_fill(PyObject *fill, ol_target *target);

static inline bool ol_py_is_list_or_tuple(const PyObject *value) {
  return value->ob_type == &PyList_Type || value->ob_type == &PyTuple_Type;
}

// The quick way to read lists and tuples of this shape, whose first item is `first`. Returns 1 with
// a tensor and its contents, 0 if the items are too varied for it, or -1.
int ol_py_read_like_numbers(PyObject *value, PyObject *first, int ndim, const int64_t *shape,
                            const ol_target *target, ol_tensor **tensor, ol_contents *contents);
