// The attribute names that the bindings look up, interned once: `ol_py_names.is_neg`.
#pragma once

#include "pybind/support/core.h"

// clang-format off
#define OL_PY_EACH_NAME(X) \
  X(__array__) X(__array_interface__) X(__array_struct__) X(__array_ufunc__) \
  X(__arrow_c_array__) X(__arrow_c_stream__) X(__cuda_array_interface__) \
  X(__dlpack__) X(__dlpack_c_exchange_api__) \
  X(__torch_function__) X(_compiled) X(_onloan_owner) X(as_integer_ratio) \
  X(columns) X(filled) X(is_conj) X(is_neg) X(mask) X(null_count) X(requires_grad) X(schema) \
  X(__getitem__) X(chunks) X(dtype) X(stop_gradient) X(toarray) X(unit) X(units) X(untyped_storage) \
  X(item) X(tobytes) X(tolist)
// clang-format on

#define OL_PY_NAME_MEMBER(name) PyObject *name;
extern struct ol_py_names {
  OL_PY_EACH_NAME(OL_PY_NAME_MEMBER)
} ol_py_names;
