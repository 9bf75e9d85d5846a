// Results that go into an existing tensor: NumPy's `out=`, and the in-place operators.
#pragma once

#include "imperative/ops/dtypes.h"

// Refuses a result that doesn't fit the destination's shape, or its dtype by the "same_kind" rule.
OL_CHECKED ol_status ol_check_destination(const char *name, ol_dtype dtype, int ndim,
                                          const int64_t *shape, bool broadcasts,
                                          const ol_tensor *destination);

// Copies a result of the destination's shape. Fails if that would lose a gradient.
OL_CHECKED ol_status ol_write_result(const ol_context *context, const char *name,
                                     const ol_tensor *result, const ol_tensor *destination);

// `target op= value`, where `result` is a new tensor that holds `target op value`. If that needs a
// gradient, `target` takes its place in the graph as well as its values.
OL_CHECKED ol_status ol_update_from(const ol_context *context, const char *name, ol_tensor *result,
                                    ol_tensor *target);
