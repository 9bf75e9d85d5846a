// Views with gradients.
#include "imperative/ops/traced.h"

#include <onloan/elementwise.h>

// An index may drop every axis, add as many, and hold an ellipsis.
typedef struct index_parameters {
  int count;
  ol_index indices[2 * OL_MAX_RANK + 1];
} index_parameters;

static ol_status check_base(const char *name, const ol_tensor *base) {
  return OL_LIKELY(base) ? OL_OK : ol_fail(OL_ERROR_VALUE, "%s needs a tensor, not NULL", name);
}

static ol_status trace_view(const char *name, ol_gradient_function *gradient, const ol_tensor *base,
                            const void *parameters, size_t size, ol_tensor *made,
                            ol_tensor **view) {
  const ol_operation operation = {name, gradient, 1, &base, 0, NULL, parameters, size};
  return ol_deliver(ol_trace(NULL, &operation, made), made, view);
}

// Adds to just the selected part, so that a loop over n rows takes n steps and not n squared.
static ol_status index_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  const char *parameters = request->parameters;
  const ol_index *indices = (const ol_index *)(parameters + offsetof(index_parameters, indices));
  ol_tensor *sum = NULL, *part = NULL;
  *gradient = NULL;
  OL_TRY(ol_gradient_so_far(request, &sum));
  OL_TRY(ol_tensor_index(sum, *(const int *)parameters, indices, &part));
  const ol_tensor *const terms[] = {part, request->gradient};
  const ol_status status = ol_apply_into(request->context, OL_ADD, 2, terms, part);
  ol_tensor_decref(part);
  return status;
}

static __attribute__((noinline)) ol_status trace_index(const ol_tensor *base, int count,
                                                       const ol_index *indices, ol_tensor **view) {
  ol_tensor *made = NULL;
  OL_TRY(ol_tensor_index(base, count, indices, &made));
  index_parameters kept;
  kept.count = count > 0 ? count : 0;
  for (int i = 0; i < count; i++) kept.indices[i] = indices[i];
  const size_t size = offsetof(index_parameters, indices) + sizeof(ol_index) * (size_t)kept.count;
  return trace_view("index", index_gradient, base, &kept, size, made, view);
}

ol_status ol_index_view(const ol_context *context, const ol_tensor *base, int count,
                        const ol_index *indices, ol_tensor **view) {
  OL_TRY(check_base("index", base));
  if (ol_is_traced(context, 1, &base)) return trace_index(base, count, indices, view);
  return ol_tensor_index(base, count, indices, view);
}

static ol_status reshape_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  return ol_tensor_reshape(request->gradient, request->ndim, request->shape, gradient);
}

typedef ol_status regrouping(const ol_tensor *base, int count, const int64_t *values,
                             ol_tensor **view);

OL_INLINE ol_status regroup(const ol_context *context, const char *name, regrouping *make,
                            ol_gradient_function *gradient, const ol_tensor *base, int count,
                            const int64_t *values, ol_tensor **view) {
  OL_TRY(check_base(name, base));
  if (!ol_is_traced(context, 1, &base)) return make(base, count, values, view);
  ol_tensor *made = NULL;
  OL_TRY(make(base, count, values, &made));
  return trace_view(name, gradient, base, NULL, 0, made, view);
}

ol_status ol_reshape(const ol_context *context, const ol_tensor *base, int ndim,
                     const int64_t *shape, ol_tensor **view) {
  return regroup(context, "reshape", ol_tensor_reshape, reshape_gradient, base, ndim, shape, view);
}

ol_status ol_squeeze(const ol_context *context, const ol_tensor *base, int count,
                     const int64_t *axes, ol_tensor **view) {
  return regroup(context, "squeeze", ol_tensor_squeeze, reshape_gradient, base, count, axes, view);
}

static ol_status unsqueeze(const ol_tensor *base, int count, const int64_t *axis,
                           ol_tensor **view) {
  (void)count;
  return ol_tensor_unsqueeze(base, *axis, view);
}

ol_status ol_unsqueeze(const ol_context *context, const ol_tensor *base, int64_t axis,
                       ol_tensor **view) {
  return regroup(context, "unsqueeze", unsqueeze, reshape_gradient, base, 1, &axis, view);
}

ol_status ol_broadcast(const ol_context *context, const ol_tensor *base, int ndim,
                       const int64_t *shape, ol_tensor **view) {
  return regroup(context, "broadcast", ol_tensor_broadcast, ol_pass_gradient, base, ndim, shape,
                 view);
}

static ol_status transpose_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  return ol_tensor_transpose(request->gradient, request->ndim, request->parameters, gradient);
}

ol_status ol_transpose(const ol_context *context, const ol_tensor *base, int count,
                       const int64_t *axes, ol_tensor **view) {
  OL_TRY(check_base("transpose", base));
  if (!ol_is_traced(context, 1, &base)) return ol_tensor_transpose(base, count, axes, view);
  ol_tensor *made = NULL;
  OL_TRY(ol_tensor_transpose(base, count, axes, &made));
  int64_t inverse[OL_MAX_RANK];
  for (int axis = 0; axis < base->ndim; axis++) {
    const int64_t from = axes ? axes[axis] : -1 - axis;
    inverse[from < 0 ? from + base->ndim : from] = axis;
  }
  return trace_view("transpose", transpose_gradient, base, inverse, sizeof *inverse * base->ndim,
                    made, view);
}
