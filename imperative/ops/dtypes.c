#include "imperative/ops/dtypes.h"

#include "imperative/copy/copy.h"

#include <inttypes.h>
#include <stdio.h>

ol_shape_string ol_integer_text(ol_dtype dtype, int64_t value) {
  ol_shape_string string;
  (void)snprintf(string.text, sizeof string.text, dtype == OL_UINT64 ? "%" PRIu64 : "%" PRId64,
                 value);
  return string;
}

ol_status ol_as_packed(const ol_tensor *tensor, ol_dtype dtype, bool private_copy,
                       ol_tensor **packed) {
  if (!private_copy && tensor->dtype == dtype && ol_tensor_is_contiguous(tensor)) {
    *packed = ol_tensor_retain((ol_tensor *)tensor);
    return OL_OK;
  }
  ol_tensor *scratch = NULL;
  OL_TRY(ol_create_result(dtype, tensor->ndim, tensor->shape, &scratch));
  const ol_status status = ol_pass_operands(1, &tensor);
  const ol_strided to = ol_elements(scratch), from = ol_elements(tensor);
  if (status == OL_OK && scratch->size) ol_copy_elements(&to, &from);
  return ol_deliver(status, scratch, packed);
}
