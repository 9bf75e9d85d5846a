#include "imperative/tensor/promotion.h"

#include "memory/util/arithmetic.h"

// The bytes of the smallest float that NumPy takes to hold the dtype's values, or their parts.
static int float_size_for(ol_dtype dtype) {
  const ol_dtype_info *info = &ol_dtypes[dtype];
  if (info->kind == OL_KIND_FLOAT) return info->size;
  if (info->kind == OL_KIND_COMPLEX) return info->size / 2;
  return info->size < 4 ? 2 * info->size : 8;
}

static ol_dtype promote_mixed_signs(ol_dtype with_sign, ol_dtype without) {
  if (ol_dtypes[with_sign].size > ol_dtypes[without].size) return with_sign;
  return without == OL_UINT64 ? OL_FLOAT64 : (ol_dtype)(without - OL_UINT8 + OL_INT16);
}

// `extension` is bfloat16 or a float8, and `other` comes earlier in the table.
static ol_dtype promote_extension(ol_dtype other, ol_dtype extension) {
  if (other == OL_BFLOAT16) return OL_BFLOAT16;
  if (other == OL_BOOL || other == OL_INT8 || other == OL_UINT8) return extension;
  return other > OL_BFLOAT16 ? OL_FLOAT32 : ol_promote(other, OL_FLOAT32);
}

ol_dtype ol_promote_distinct(ol_dtype a, ol_dtype b) {
  // The table is in order of kind, then of size.
  const ol_dtype low = a < b ? a : b, high = a < b ? b : a;
  if (high >= OL_BFLOAT16) return promote_extension(low, high);
  const ol_dtype_kind kind = ol_dtypes[high].kind;
  if (low == OL_BOOL || ol_dtypes[low].kind == kind) return high;
  if (kind == OL_KIND_UNSIGNED) return promote_mixed_signs(low, high);
  const int size = OL_MAX(float_size_for(low), float_size_for(high));
  if (kind == OL_KIND_COMPLEX) return size == 8 ? OL_COMPLEX128 : OL_COMPLEX64;
  return size == 8 ? OL_FLOAT64 : size == 4 ? OL_FLOAT32 : OL_FLOAT16;
}
