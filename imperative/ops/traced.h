// Recording for copies that their callers make themselves. Nothing is recorded unless a source
// needs a gradient.
#pragma once

#include "imperative/ops/operator.h"

#include <onloan/traced.h>

// `copy` has the source's shape, and its values may still be pending.
OL_CHECKED ol_status ol_trace_copy(const ol_context *context, const ol_tensor *source,
                                   ol_tensor *copy);

// `joined` is the stack or the concatenation of `sources` along `axis`, which isn't negative. An
// entry of a stack may be NULL.
OL_CHECKED ol_status ol_trace_join(const ol_context *context, int64_t count,
                                   const ol_tensor *const *sources, int axis, ol_tensor *joined);

// Records that `made` is `base[indices]` or a copy of that, and gives it to `result` or releases
// it. `base` needs a gradient.
OL_CHECKED ol_status ol_trace_index(const ol_tensor *base, int count, const ol_index *indices,
                                    ol_tensor *made, ol_tensor **result);
