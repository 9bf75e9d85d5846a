// The dtypes, shapes and gradients of sum, mean, max, min and argmax.
#include "imperative/engine/converter.h"
#include "imperative/ops/dtypes.h"
#include "imperative/ops/reduce.h"

#include <onloan/elementwise.h>
#include <onloan/reductions.h>
#include <onloan/traced.h>

// What a gradient needs to know.
typedef struct reduced_axes {
  uint64_t mask;
  bool keepdims, averages;
} reduced_axes;

static ol_status resolve(const char *name, const ol_tensor *x, const ol_reduction *over,
                         reduced_axes *axes) {
  OL_TRY(ol_check_operands(name, 1, &x));
  *axes = (reduced_axes){UINT64_MAX, over && over->keepdims};
  if (!over || !over->axes) return OL_OK;
  // NumPy lets a single element be reduced along an axis that it doesn't have.
  return ol_resolve_axes(name, over->count, over->axes, x->ndim ? x->ndim : 1, &axes->mask);
}

static ol_status fold_into(const ol_fold *fold, const ol_tensor *x, const ol_tensor *out) {
  OL_TRY(ol_pass_operands(1, &x));
  if (out->size == 0) return OL_OK;
  ol_strided elements = ol_elements(x);
  // The extremes of the bytes tell those of the truth values, without a conversion.
  if (x->dtype == OL_BOOL && out->dtype == OL_BOOL && fold->kind != OL_FOLD_SUM)
    elements.dtype = OL_UINT8;
  if (ol_dtypes[out->dtype].kind != OL_KIND_COMPLEX)
    return ol_fold_elements(fold, &elements, out->data, out->dtype, ol_itemsize(out));
  elements.dtype = x->dtype == OL_COMPLEX64 ? OL_FLOAT32 : OL_FLOAT64;
  OL_TRY(ol_fold_elements(fold, &elements, out->data, fold->working, ol_itemsize(out)));
  if (x->size) elements.data += ol_itemsize(x) / 2;
  return ol_fold_elements(fold, &elements, out->data + ol_itemsize(out) / 2, fold->working,
                          ol_itemsize(out));
}

static ol_status reduce(const ol_fold *fold, const ol_tensor *x, bool keepdims, ol_dtype dtype,
                        ol_tensor **result) {
  int64_t shape[OL_MAX_RANK];
  int ndim = 0;
  for (int axis = 0; axis < x->ndim; axis++)
    if (keepdims || !(fold->axes >> axis & 1))
      shape[ndim++] = fold->axes >> axis & 1 ? 1 : x->shape[axis];
  ol_tensor *out = NULL;
  OL_TRY(ol_create_result(dtype, ndim, shape, &out));
  return ol_deliver(fold_into(fold, x, out), out, result);
}

static ol_dtype accumulator_of(ol_dtype dtype) {
  if (dtype == OL_FLOAT64 || dtype == OL_COMPLEX128) return OL_FLOAT64;
  return ol_is_inexact(dtype) ? OL_FLOAT32 : OL_UINT64;
}

ol_status ol_sum_to_shape(const ol_tensor *x, int ndim, const int64_t *shape, ol_tensor **result) {
  ol_fold fold = {OL_FOLD_SUM, accumulator_of(x->dtype)};
  for (int axis = 0, lacking = x->ndim - ndim; axis < x->ndim; axis++)
    if (axis < lacking || shape[axis - lacking] == 1) fold.axes |= UINT64_C(1) << axis;
  ol_tensor *out = NULL;
  OL_TRY(ol_create_result(x->dtype, ndim, shape, &out));
  return ol_deliver(fold_into(&fold, x, out), out, result);
}

// A view of a reduction's result that repeats it to the input's shape.
static ol_status spread(const ol_tensor *reduced, const reduced_axes *axes, int ndim,
                        const int64_t *shape, ol_tensor **view) {
  int64_t strides[OL_MAX_RANK];
  const int64_t *own = ol_strides(reduced);
  for (int axis = 0; axis < ndim; axis++) {
    const bool is_reduced = axes->mask >> axis & 1;
    strides[axis] = is_reduced ? 0 : *own;
    own += !is_reduced || axes->keepdims;
  }
  OL_TRY(ol_tensor_restride(reduced, 0, ndim, shape, strides, view));
  (*view)->readonly = true;
  return OL_OK;
}

// Gives `request->gradient / divisor` in the input's shape, and releases the divisor.
static ol_status share_gradient(const ol_gradient_request *request, ol_tensor *divisor,
                                ol_tensor **gradient) {
  ol_tensor *share = NULL;
  ol_status status = ol_binary(request->context, OL_DIVIDE, request->gradient, divisor, &share);
  if (status == OL_OK)
    status = spread(share, request->parameters, request->ndim, request->shape, gradient);
  ol_tensor_release(share);
  ol_tensor_release(divisor);
  return status;
}

static ol_status total_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  const reduced_axes *axes = request->parameters;
  if (!axes->averages)
    return spread(request->gradient, axes, request->ndim, request->shape, gradient);
  int64_t terms = 1;
  for (int axis = 0; axis < request->ndim; axis++)
    if (axes->mask >> axis & 1) terms *= request->shape[axis];
  ol_tensor *divisor = NULL;
  OL_TRY(ol_create_result(accumulator_of(request->gradient->dtype), 0, NULL, &divisor));
  ol_convert_value(divisor->dtype, divisor->data, OL_INT64, &terms);
  return share_gradient(request, divisor, gradient);
}

static ol_dtype default_dtype(ol_dtype dtype, bool averages) {
  if (ol_is_inexact(dtype)) return dtype;
  if (averages) return OL_FLOAT64;
  return ol_dtypes[dtype].kind == OL_KIND_UNSIGNED ? OL_UINT64 : OL_INT64;
}

// NumPy converts before it adds. That shows only if converting to the accumulator isn't the same.
static bool must_convert_first(ol_dtype from, ol_dtype to) {
  if (from == to) return false;
  if (ol_dtypes[to].kind == OL_KIND_COMPLEX || ol_dtypes[from].kind == OL_KIND_COMPLEX) return true;
  return to != accumulator_of(to) && ol_promote(from, to) != to;
}

static ol_status total(const ol_context *context, const ol_tensor *x, const ol_reduction *over,
                       ol_dtype dtype, bool averages, ol_tensor **result) {
  const char *name = averages ? "mean" : "sum";
  reduced_axes axes;
  OL_TRY(resolve(name, x, over, &axes));
  axes.averages = averages;
  if (dtype == OL_DTYPE_ANY) dtype = default_dtype(x->dtype, averages);
  OL_TRY(ol_dtype_check(dtype));
  if (ol_is_float8(dtype) || (averages && !ol_is_inexact(dtype)))
    return ol_refuse_dtype(name, dtype);
  ol_tensor *out = NULL;
  if (OL_UNLIKELY(must_convert_first(x->dtype, dtype))) {
    OL_TRY(ol_convert(context, x, dtype, ol_cpu_place(), &out));
    const ol_status status = total(context, out, over, dtype, averages, result);
    ol_tensor_decref(out);
    return status;
  }
  const ol_fold fold = {OL_FOLD_SUM, accumulator_of(dtype), averages, axes.mask};
  OL_TRY(reduce(&fold, x, axes.keepdims, dtype, &out));
  const ol_operation operation = {name, total_gradient, 1, &x, 0, NULL, &axes, sizeof axes};
  return ol_deliver(ol_trace(context, &operation, out), out, result);
}

ol_status ol_sum(const ol_context *context, const ol_tensor *x, const ol_reduction *over,
                 ol_dtype dtype, ol_tensor **result) {
  return total(context, x, over, dtype, false, result);
}

ol_status ol_mean(const ol_context *context, const ol_tensor *x, const ol_reduction *over,
                  ol_dtype dtype, ol_tensor **result) {
  return total(context, x, over, dtype, true, result);
}

static ol_status extreme_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  const reduced_axes *axes = request->parameters;
  const ol_tensor *winners = request->saved[0];
  const ol_fold count = {OL_FOLD_SUM, accumulator_of(request->dtype), false, axes->mask};
  ol_tensor *counts = NULL, *shares = NULL;
  OL_TRY(reduce(&count, winners, axes->keepdims, count.working, &counts));
  OL_TRY(share_gradient(request, counts, &shares));
  const ol_status status = ol_binary(request->context, OL_MULTIPLY, shares, winners, gradient);
  ol_tensor_decref(shares);
  return status;
}

// Saves which elements won, which takes less memory than a copy of a borrowed input would.
static ol_status trace_extreme(const ol_context *context, const char *name, const ol_tensor *x,
                               const reduced_axes *axes, ol_tensor *out) {
  ol_tensor *repeated = NULL, *winners = NULL;
  OL_TRY(spread(out, axes, x->ndim, x->shape, &repeated));
  ol_status status = ol_binary(context, OL_EQUAL, x, repeated, &winners);
  ol_tensor_decref(repeated);
  const ol_tensor *const saved = winners;
  const ol_operation operation = {name, extreme_gradient, 1, &x, 1, &saved, axes, sizeof *axes};
  if (status == OL_OK) status = ol_trace(context, &operation, out);
  ol_tensor_release(winners);
  return status;
}

static ol_status extreme(const ol_context *context, const char *name, ol_fold_kind kind,
                         const ol_tensor *x, const ol_reduction *over, ol_tensor **result) {
  reduced_axes axes;
  OL_TRY(resolve(name, x, over, &axes));
  const ol_dtype_info *info = &ol_dtypes[x->dtype];
  OL_TRY(ol_require_real(name, x->dtype));
  for (int axis = 0; x->size == 0 && axis < x->ndim; axis++)
    if (axes.mask >> axis & 1 && x->shape[axis] == 0)
      return ol_fail(OL_ERROR_VALUE, "%s: axis %d of shape %s has no element to choose", name, axis,
                     ol_shape_text(x->ndim, x->shape).text);
  ol_fold fold = {kind, x->dtype, false, axes.mask};
  if (info->kind == OL_KIND_BOOL) fold.working = OL_UINT8;
  if (info->kind == OL_KIND_FLOAT) fold.working = accumulator_of(x->dtype);
  if (kind == OL_FOLD_ARGMAX) return reduce(&fold, x, axes.keepdims, OL_INT64, result);
  ol_tensor *out = NULL;
  OL_TRY(reduce(&fold, x, axes.keepdims, x->dtype, &out));
  const bool traced = ol_is_traced(context, 1, &x);
  return ol_deliver(traced ? trace_extreme(context, name, x, &axes, out) : OL_OK, out, result);
}

ol_status ol_max(const ol_context *context, const ol_tensor *x, const ol_reduction *over,
                 ol_tensor **result) {
  return extreme(context, "max", OL_FOLD_MAX, x, over, result);
}

ol_status ol_min(const ol_context *context, const ol_tensor *x, const ol_reduction *over,
                 ol_tensor **result) {
  return extreme(context, "min", OL_FOLD_MIN, x, over, result);
}

ol_status ol_argmax(const ol_tensor *x, const ol_reduction *over, ol_tensor **result) {
  return extreme(NULL, "argmax", OL_FOLD_ARGMAX, x, over, result);
}
