// The dtype that two dtypes meet in.
#ifndef OL_IMPERATIVE_TENSOR_PROMOTION_H
#define OL_IMPERATIVE_TENSOR_PROMOTION_H

#include "imperative/tensor/dtype.h"

#include <stdint.h>

ol_dtype ol_promote_distinct(ol_dtype a, ol_dtype b);

// np.promote_types, with the rules of ml_dtypes for its types. Every pair has an answer.
static inline ol_dtype ol_promote(ol_dtype a, ol_dtype b) {
  return a == b ? a : ol_promote_distinct(a, b);
}

// np.result_type of the dtypes whose bits are set, at least one. Promotion isn't associative, so
// like NumPy this starts from the highest kind.
static inline ol_dtype ol_promote_all(uint32_t present) {
  ol_dtype common = (ol_dtype)(31 - __builtin_clz(present));
  for (present ^= UINT32_C(1) << common; present; present &= present - 1)
    common = ol_promote(common, (ol_dtype)__builtin_ctz(present));
  return common;
}

#endif
