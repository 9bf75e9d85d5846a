// Between NumPy's dtypes and onloan's.
#pragma once

#include "pybind/support/core.h"

extern ol_dtype ol_py_builtin_dtypes[NPY_NTYPES_LEGACY];
extern PyArray_Descr *_Atomic ol_py_descrs[OL_DTYPE_COUNT];

// OL_DTYPE_ANY, with no exception, if onloan has no such dtype. Byte order is ignored.
ol_dtype ol_py_find_dtype(const PyArray_Descr *descr);

ol_dtype ol_py_require_dtype(PyArray_Descr *descr);

// As ol_py_find_dtype, but OL_DTYPE_ANY comes with a TypeError.
static inline ol_dtype ol_py_dtype_of(PyArray_Descr *descr) {
  if (OL_LIKELY((unsigned)descr->type_num < NPY_NTYPES_LEGACY &&
                ol_py_builtin_dtypes[descr->type_num] != OL_DTYPE_ANY))
    return ol_py_builtin_dtypes[descr->type_num];
  return ol_py_require_dtype(descr);
}

PyArray_Descr *ol_py_import_descr(ol_dtype dtype);

// A borrowed reference that lives for ever. Fails if the dtype needs ml_dtypes and that is missing.
static inline PyArray_Descr *ol_py_descr_of(ol_dtype dtype) {
  PyArray_Descr *descr = ol_load_acquire(&ol_py_descrs[dtype]);
  return OL_LIKELY(descr) ? descr : ol_py_import_descr(dtype);
}

// Whether the value is the full name of one of onloan's dtypes, such as "float32".
bool ol_py_is_dtype_name(PyObject *value);

// Anything that np.dtype takes. Leaves `dtype` alone if `value` is NULL or None.
int ol_py_parse_dtype(PyObject *value, ol_dtype *dtype);
