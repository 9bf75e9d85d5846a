#include "imperative/tensor/dtype.h"

const ol_dtype_info *ol_dtype_describe(ol_dtype dtype) {
  return (unsigned)dtype < OL_DTYPE_COUNT ? &ol_dtypes[dtype] : NULL;
}

ol_dtype ol_find_dtype(ol_dtype_kind kind, int64_t size) {
  for (ol_dtype dtype = 0; dtype < OL_DTYPE_COUNT; dtype++)
    if (ol_numpy_has(dtype) && ol_dtypes[dtype].kind == kind && ol_dtypes[dtype].size == size)
      return dtype;
  return OL_DTYPE_ANY;
}
