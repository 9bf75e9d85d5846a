// Unchecked look-ups in the table of dtypes. Ask for a trait: the enumerators are in no order.
#pragma once

#include <onloan/dtype.h>
#include <stdbool.h>
#include <stdint.h>

enum { OL_MAX_ITEM_SIZE = 16 };

// Room for one element of any dtype.
typedef struct ol_item {
  _Alignas(OL_MAX_ITEM_SIZE) char bytes[OL_MAX_ITEM_SIZE];
} ol_item;

// A number, in the dtype that it has by itself.
typedef struct ol_number {
  ol_item item;
  ol_dtype dtype;
} ol_number;

// Static, so that a look-up with a constant dtype folds away.
static const ol_dtype_info ol_dtypes[OL_DTYPE_COUNT] = {
#define OL_ROW(enumerator, name, kind, size, alignment) {name, kind, size, alignment},
    OL_DTYPE_TABLE(OL_ROW)
#undef OL_ROW
};

enum { OL_IN_NUMPY = 1, OL_COMPUTED = 2 /* by all operators */, OL_NATIVE = 3 };

// clang-format off
static const unsigned char ol_dtype_traits[] = {
    [OL_BOOL] = OL_NATIVE, [OL_FLOAT16] = OL_NATIVE, [OL_FLOAT32] = OL_NATIVE,
    [OL_FLOAT64] = OL_NATIVE, [OL_INT8] = OL_NATIVE, [OL_INT16] = OL_NATIVE, [OL_INT32] = OL_NATIVE,
    [OL_INT64] = OL_NATIVE, [OL_UINT8] = OL_NATIVE, [OL_UINT16] = OL_NATIVE,
    [OL_UINT32] = OL_NATIVE, [OL_UINT64] = OL_NATIVE, [OL_COMPLEX64] = OL_IN_NUMPY,
    [OL_COMPLEX128] = OL_IN_NUMPY, [OL_BFLOAT16] = OL_COMPUTED,
    [OL_FLOAT8_E8M0FNU] = 0}; // like every float8
// clang-format on
_Static_assert(sizeof ol_dtype_traits == OL_DTYPE_COUNT, "an appended dtype needs its traits");

static inline bool ol_is_integer(ol_dtype dtype) {
  return ol_dtypes[dtype].kind == OL_KIND_SIGNED || ol_dtypes[dtype].kind == OL_KIND_UNSIGNED;
}

static inline bool ol_is_inexact(ol_dtype dtype) {
  return ol_dtypes[dtype].kind == OL_KIND_FLOAT || ol_dtypes[dtype].kind == OL_KIND_COMPLEX;
}

static inline bool ol_is_float8(ol_dtype dtype) {
  return ol_dtypes[dtype].kind == OL_KIND_FLOAT && ol_dtypes[dtype].size == 1;
}

// False for the types that NumPy gets from ml_dtypes.
static inline bool ol_numpy_has(ol_dtype dtype) { return ol_dtype_traits[dtype] & OL_IN_NUMPY; }

// Whether it is a float that operators compute with, and so can have a gradient.
static inline bool ol_is_computed_float(ol_dtype dtype) {
  return ol_dtypes[dtype].kind == OL_KIND_FLOAT && (ol_dtype_traits[dtype] & OL_COMPUTED);
}

// NumPy's own dtype of this kind and size, or OL_DTYPE_ANY.
ol_dtype ol_find_dtype(ol_dtype_kind kind, int64_t size);

static inline ol_status ol_dtype_check(ol_dtype dtype) {
  if ((unsigned)dtype < OL_DTYPE_COUNT) return OL_OK;
  return ol_fail(OL_ERROR_TYPE, "%d is not a dtype", (int)dtype);
}
