// Views with gradients.
#include "imperative/ops/traced.h"

#include <onloan/elementwise.h>

// An index may drop every axis, add as many, and hold an ellipsis.
typedef struct index_parameters {
  int count;
  ol_index indices[2 * OL_MAX_RANK + 1];
} index_parameters;

// A kind of view, for backward.
typedef struct view_rules {
  const char *name;
  ol_gradient_function *gradient;
  ol_view_function *view; // NULL if elements repeat
} view_rules;

static ol_status trace_view(const view_rules *rules, const ol_tensor *base, const void *parameters,
                            size_t size, ol_tensor *made, ol_tensor **view) {
  const ol_operation operation = {rules->name, rules->gradient, 1,   &base, 0,
                                  NULL,        parameters,      size};
  const ol_status status = ol_trace(NULL, &operation, made);
  if (ol_node_of(made)) ol_node_of(made)->step->view = rules->view;
  return ol_deliver(status, made, view);
}

static ol_status index_again(const ol_tensor *base, const ol_node *result, const void *parameters,
                             ol_tensor **view) {
  (void)result;
  const char *indices = (const char *)parameters + offsetof(index_parameters, indices);
  return ol_tensor_index(base, *(const int *)parameters, (const ol_index *)indices, view);
}

// Adds to just the selected part, so that a loop over n rows takes n steps and not n squared.
static ol_status index_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  ol_tensor *sum = NULL, *part = NULL;
  *gradient = NULL;
  OL_TRY(ol_strided_gradient_so_far(request, &sum));
  OL_TRY(index_again(sum, NULL, request->parameters, &part));
  const ol_tensor *const terms[] = {part, request->gradient};
  const ol_status status = ol_apply_into(request->context, OL_ADD, 2, terms, part);
  ol_tensor_decref(part);
  return status;
}

__attribute__((noinline)) ol_status ol_trace_index(const ol_tensor *base, int count,
                                                   const ol_index *indices, ol_tensor *made,
                                                   ol_tensor **result) {
  static const view_rules rules = {"index", index_gradient, index_again};
  index_parameters kept;
  kept.count = count > 0 ? count : 0;
  for (int i = 0; i < count; i++) kept.indices[i] = indices[i];
  const size_t size = offsetof(index_parameters, indices) + sizeof(ol_index) * (size_t)kept.count;
  return trace_view(&rules, base, &kept, size, made, result);
}

ol_status ol_index_view(const ol_context *context, const ol_tensor *base, int count,
                        const ol_index *indices, ol_tensor **view) {
  OL_TRY(ol_tensor_check("index", base));
  if (!ol_is_traced(context, 1, &base)) return ol_tensor_index(base, count, indices, view);
  ol_tensor *made = NULL;
  OL_TRY(ol_tensor_index(base, count, indices, &made));
  return ol_trace_index(base, count, indices, made, view);
}

static ol_status reshape_again(const ol_tensor *base, const ol_node *result, const void *parameters,
                               ol_tensor **view) {
  (void)parameters;
  OL_TRY(ol_tensor_reshape(base, result->ndim, result->shape, view));
  if ((*view)->allocation == base->allocation) return OL_OK;
  ol_tensor_decref(*view);
  *view = NULL;
  return OL_OK;
}

static ol_status reshape_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  return ol_tensor_reshape(request->gradient, request->ndim, request->shape, gradient);
}

typedef ol_status regrouping(const ol_tensor *base, int count, const int64_t *values,
                             ol_tensor **view);

OL_INLINE ol_status regroup(const ol_context *context, const view_rules *rules, regrouping *make,
                            const ol_tensor *base, int count, const int64_t *values,
                            ol_tensor **view) {
  OL_TRY(ol_tensor_check(rules->name, base));
  if (!ol_is_traced(context, 1, &base)) return make(base, count, values, view);
  ol_tensor *made = NULL;
  OL_TRY(make(base, count, values, &made));
  return trace_view(rules, base, NULL, 0, made, view);
}

ol_status ol_reshape(const ol_context *context, const ol_tensor *base, int ndim,
                     const int64_t *shape, ol_tensor **view) {
  static const view_rules rules = {"reshape", reshape_gradient, reshape_again};
  return regroup(context, &rules, ol_tensor_reshape, base, ndim, shape, view);
}

ol_status ol_squeeze(const ol_context *context, const ol_tensor *base, int count,
                     const int64_t *axes, ol_tensor **view) {
  static const view_rules rules = {"squeeze", reshape_gradient, reshape_again};
  return regroup(context, &rules, ol_tensor_squeeze, base, count, axes, view);
}

static ol_status unsqueeze(const ol_tensor *base, int count, const int64_t *axis,
                           ol_tensor **view) {
  (void)count;
  return ol_tensor_unsqueeze(base, *axis, view);
}

ol_status ol_unsqueeze(const ol_context *context, const ol_tensor *base, int64_t axis,
                       ol_tensor **view) {
  static const view_rules rules = {"unsqueeze", reshape_gradient, reshape_again};
  return regroup(context, &rules, unsqueeze, base, 1, &axis, view);
}

ol_status ol_broadcast(const ol_context *context, const ol_tensor *base, int ndim,
                       const int64_t *shape, ol_tensor **view) {
  static const view_rules rules = {"broadcast", ol_pass_gradient};
  return regroup(context, &rules, ol_tensor_broadcast, base, ndim, shape, view);
}

// The parameters are the inverse permutation, and then the permutation.
static ol_status transpose_again(const ol_tensor *base, const ol_node *result,
                                 const void *parameters, ol_tensor **view) {
  return ol_tensor_transpose(base, result->ndim, (const int64_t *)parameters + result->ndim, view);
}

static ol_status transpose_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  return ol_tensor_transpose(request->gradient, request->ndim, request->parameters, gradient);
}

ol_status ol_transpose(const ol_context *context, const ol_tensor *base, int count,
                       const int64_t *axes, ol_tensor **view) {
  OL_TRY(ol_tensor_check("transpose", base));
  if (!ol_is_traced(context, 1, &base)) return ol_tensor_transpose(base, count, axes, view);
  ol_tensor *made = NULL;
  OL_TRY(ol_tensor_transpose(base, count, axes, &made));
  static const view_rules rules = {"transpose", transpose_gradient, transpose_again};
  int64_t orders[2 * OL_MAX_RANK];
  for (int axis = 0; axis < base->ndim; axis++) {
    const int64_t from = axes ? axes[axis] : -1 - axis;
    orders[from < 0 ? from + base->ndim : from] = axis;
    orders[base->ndim + axis] = from;
  }
  return trace_view(&rules, base, orders, 2 * sizeof *orders * base->ndim, made, view);
}
