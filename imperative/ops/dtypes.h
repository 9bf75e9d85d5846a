// The dtypes that operators take and compute in.
#pragma once

#include "imperative/ops/operator.h"
#include "imperative/tensor/promotion.h"

// Refuses complex numbers and float8.
static inline OL_CHECKED ol_status ol_require_real(const char *name, ol_dtype dtype) {
  return ol_dtype_traits[dtype] & OL_COMPUTED ? OL_OK : ol_refuse_dtype(name, dtype);
}

// Floats stay, and integers and truth values become float64.
static inline OL_CHECKED ol_status ol_float_result(const char *name, ol_dtype dtype,
                                                   ol_dtype *result) {
  *result = ol_dtypes[dtype].kind == OL_KIND_FLOAT ? dtype : OL_FLOAT64;
  return ol_require_real(name, dtype);
}

static inline ol_dtype ol_working_float(ol_dtype dtype) {
  return dtype == OL_FLOAT64 ? OL_FLOAT64 : OL_FLOAT32;
}

// For messages: an integer of `dtype` that was converted to int64.
ol_shape_string ol_integer_text(ol_dtype dtype, int64_t value);

// Gives one reference to the values of `tensor` in C order and as `dtype`. That is the tensor
// itself if it is so already, unless the caller needs a copy that nobody else can change.
OL_CHECKED ol_status ol_as_packed(const ol_tensor *tensor, ol_dtype dtype, bool private_copy,
                                  ol_tensor **packed);
