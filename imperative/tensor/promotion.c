#include "imperative/tensor/promotion.h"

#include "memory/util/arithmetic.h"

// The bytes of the smallest float that NumPy takes to hold the dtype's values, or their parts.
static int float_size_for(ol_dtype dtype) {
  const ol_dtype_info *info = &ol_dtypes[dtype];
  if (info->kind == OL_KIND_FLOAT) return info->size;
  if (info->kind == OL_KIND_COMPLEX) return info->size / 2;
  return info->size < 4 ? 2 * info->size : 8;
}

static ol_dtype promote_extension(ol_dtype extension, ol_dtype other) {
  if (extension == OL_BFLOAT16 && ol_is_float8(other)) return extension;
  if (!ol_numpy_has(other)) return other == OL_BFLOAT16 ? other : OL_FLOAT32;
  return ol_dtypes[other].size == 1 ? extension : ol_promote(other, OL_FLOAT32);
}

ol_dtype ol_promote_distinct(ol_dtype a, ol_dtype b) {
  if (!ol_numpy_has(a)) return promote_extension(a, b);
  if (!ol_numpy_has(b)) return promote_extension(b, a);
  const ol_dtype low = ol_casts_same_kind(a, b) ? a : b, high = low == a ? b : a;
  const ol_dtype_kind kind = ol_dtypes[high].kind;
  const int low_size = ol_dtypes[low].size, high_size = ol_dtypes[high].size;
  if (low == OL_BOOL) return high;
  if (ol_dtypes[low].kind == kind) return low_size > high_size ? low : high;
  if (kind == OL_KIND_SIGNED) // and `low` is unsigned
    return low == OL_UINT64 ? OL_FLOAT64 : ol_find_dtype(kind, OL_MAX(2 * low_size, high_size));
  const int size = OL_MAX(float_size_for(low), float_size_for(high));
  if (kind == OL_KIND_COMPLEX) return size == 8 ? OL_COMPLEX128 : OL_COMPLEX64;
  return size == 8 ? OL_FLOAT64 : size == 4 ? OL_FLOAT32 : OL_FLOAT16;
}
