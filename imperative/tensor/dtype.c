#include "imperative/tensor/dtype.h"

const ol_dtype_info *ol_dtype_describe(ol_dtype dtype) {
  return (unsigned)dtype < OL_DTYPE_COUNT ? &ol_dtypes[dtype] : NULL;
}
