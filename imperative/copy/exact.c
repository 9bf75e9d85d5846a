#include "imperative/copy/exact.h"

#include "imperative/copy/copy.h"

// The rules of every way in refuse an integer that another integer dtype can't hold.
static bool may_change_unseen(ol_dtype to, ol_dtype from) {
  if (to == from || from == OL_BOOL) return false;
  if (ol_is_inexact(from)) return !ol_is_inexact(to);
  return !ol_is_integer(to) && (ol_dtypes[from].size == 8 || ol_promote(to, from) != to);
}

// For two new host tensors with one of the dtypes that ol_check_exact compares in. The greatest
// integer of 64 bits rounds up to a float that saturates to it, so both only seem to come back.
static bool came_back(const ol_tensor *a, const ol_tensor *b, ol_dtype through) {
  const uint64_t *bits = (const uint64_t *)a->data, *other_bits = (const uint64_t *)b->data;
  const double *first = (const double *)a->data, *second = (const double *)b->data;
  const uint64_t greatest = a->dtype == OL_UINT64 ? UINT64_MAX : INT64_MAX;
  const double beyond = through == OL_UINT64 ? 0x1p64 : 0x1p63;
  for (int64_t i = 0; i < ol_nbytes(a) / (int64_t)sizeof(double); i++)
    if (ol_is_inexact(a->dtype) ? first[i] != second[i] || first[i] >= beyond
                                : bits[i] != other_bits[i] || bits[i] == greatest)
      return false;
  return true;
}

ol_status ol_check_exact(const ol_tensor *source, ol_dtype dtype) {
  const ol_dtype from = source->dtype;
  const ol_target target = ol_target_of(dtype);
  ol_rules rules;
  OL_TRY(ol_choose_rules(&target, (ol_contents){ol_dtype_bit(from)}, &rules));
  OL_TRY(ol_tensor_inspect(source, &rules));
  if (!source->size || !may_change_unseen(dtype, from)) return OL_OK;
  const ol_dtype wide = ol_is_inexact(from) ? ol_promote(from, OL_FLOAT64)
                        : from == OL_UINT64 ? OL_UINT64
                                            : OL_INT64;
  const ol_dtype real = dtype == OL_COMPLEX64    ? OL_FLOAT32
                        : dtype == OL_COMPLEX128 ? OL_FLOAT64
                                                 : dtype;
  ol_tensor *converted = NULL, *before = NULL, *after = NULL;
  ol_status status = ol_tensor_convert(source, real, ol_cpu_place(), &converted);
  if (status == OL_OK) status = ol_tensor_convert(converted, wide, ol_cpu_place(), &after);
  if (status == OL_OK) status = ol_tensor_convert(source, wide, ol_cpu_place(), &before);
  if (status == OL_OK && !came_back(before, after, dtype))
    status = ol_fail(OL_ERROR_VALUE, "converting %s to %s would change the values; cast them first",
                     ol_dtypes[from].name, ol_dtypes[dtype].name);
  ol_tensor_release(converted);
  ol_tensor_release(before);
  ol_tensor_release(after);
  return status;
}
