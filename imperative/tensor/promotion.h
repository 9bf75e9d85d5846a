// NumPy's rules of promotion and casting.
#pragma once

#include "imperative/tensor/dtype.h"

#include <stdint.h>

ol_dtype ol_promote_distinct(ol_dtype a, ol_dtype b);

// np.promote_types, with the rules of ml_dtypes for its types. Every pair has an answer.
static inline ol_dtype ol_promote(ol_dtype a, ol_dtype b) {
  return a == b ? a : ol_promote_distinct(a, b);
}

typedef uint64_t ol_dtype_set;
_Static_assert(OL_DTYPE_COUNT <= 64, "a set has a bit for each dtype");

static inline ol_dtype_set ol_dtype_bit(ol_dtype dtype) { return UINT64_C(1) << dtype; }

// np.result_type of at least one dtype. Promotion isn't associative, so like NumPy this starts from
// a float if there is one.
static inline ol_dtype ol_promote_all(ol_dtype_set present) {
  ol_dtype common = (ol_dtype)__builtin_ctzll(present);
  for (ol_dtype_set rest = present; (rest &= rest - 1) && !ol_is_inexact(common);)
    common = (ol_dtype)__builtin_ctzll(rest);
  for (present ^= ol_dtype_bit(common); present; present &= present - 1)
    common = ol_promote(common, (ol_dtype)__builtin_ctzll(present));
  return common;
}

// NumPy's "same_kind" rule, which casts to a kind of the same rank or a higher one.
static inline bool ol_casts_same_kind(ol_dtype from, ol_dtype to) {
  static const char ranks[] = {
      [OL_KIND_UNSIGNED] = 1, [OL_KIND_SIGNED] = 2, [OL_KIND_FLOAT] = 3, [OL_KIND_COMPLEX] = 4};
  return ranks[ol_dtypes[from].kind] <= ranks[ol_dtypes[to].kind];
}
