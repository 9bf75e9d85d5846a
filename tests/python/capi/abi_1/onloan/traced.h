// The views and copies of onloan/view.h and onloan/copy.h, with gradients. Part of onloan::ops.
// All calls work from any thread, and a NULL context stands for one that records. A call that gives
// a tensor gives the caller one reference.
#ifndef ONLOAN_TRACED_H
#define ONLOAN_TRACED_H

#include <onloan/context.h>
#include <onloan/view.h>

OL_EXTERN_C_BEGIN

OL_CHECKED ol_status ol_index_view(const ol_context *context, const ol_tensor *base, int count,
                                   const ol_index *indices, ol_tensor **view);
OL_CHECKED ol_status ol_reshape(const ol_context *context, const ol_tensor *base, int ndim,
                                const int64_t *shape, ol_tensor **view);
OL_CHECKED ol_status ol_transpose(const ol_context *context, const ol_tensor *base, int count,
                                  const int64_t *axes, ol_tensor **view);
OL_CHECKED ol_status ol_squeeze(const ol_context *context, const ol_tensor *base, int count,
                                const int64_t *axes, ol_tensor **view);
OL_CHECKED ol_status ol_unsqueeze(const ol_context *context, const ol_tensor *base, int64_t axis,
                                  ol_tensor **view);
OL_CHECKED ol_status ol_broadcast(const ol_context *context, const ol_tensor *base, int ndim,
                                  const int64_t *shape, ol_tensor **view);

// A conversion to integers or truth values gives a constant.
OL_CHECKED ol_status ol_convert(const ol_context *context, const ol_tensor *source, ol_dtype dtype,
                                ol_place place, ol_tensor **result);

OL_CHECKED ol_status ol_stack(const ol_context *context, int64_t count,
                              const ol_tensor *const *values, int64_t axis, ol_dtype dtype,
                              ol_place place, ol_tensor **result);
OL_CHECKED ol_status ol_concat(const ol_context *context, int64_t count,
                               const ol_tensor *const *values, int64_t axis, ol_dtype dtype,
                               ol_place place, ol_tensor **result);

// ol_tensor_copy, which fails if the write would need a gradient.
OL_CHECKED ol_status ol_assign(const ol_context *context, const ol_tensor *destination,
                               const ol_tensor *source);

OL_EXTERN_C_END
#endif
