// Unchecked look-ups in the table of dtypes.
#ifndef OL_IMPERATIVE_TENSOR_DTYPE_H
#define OL_IMPERATIVE_TENSOR_DTYPE_H

#include <onloan/dtype.h>
#include <stdbool.h>

enum { OL_MAX_ITEM_SIZE = 16 };

// Static, so that a look-up with a constant dtype folds away.
static const ol_dtype_info ol_dtypes[OL_DTYPE_COUNT] = {
#define OL_ROW(enumerator, name, kind, size, alignment) {name, kind, size, alignment},
    OL_DTYPE_TABLE(OL_ROW)
#undef OL_ROW
};

static inline bool ol_is_integer(ol_dtype dtype) {
  return ol_dtypes[dtype].kind == OL_KIND_SIGNED || ol_dtypes[dtype].kind == OL_KIND_UNSIGNED;
}

static inline ol_status ol_dtype_check(ol_dtype dtype) {
  if ((unsigned)dtype < OL_DTYPE_COUNT) return OL_OK;
  return ol_fail(OL_ERROR_TYPE, "%d is not a dtype", (int)dtype);
}

#endif
