#include "imperative/ops/dtypes.h"
#include "imperative/ops/reduce.h"
#include "imperative/ops/rowwise.h"

#include <inttypes.h>
#include <onloan/elementwise.h>
#include <onloan/network.h>

static const char name[] = "cross_entropy";

static ol_status check_shapes(const ol_tensor *logits, const ol_tensor *labels) {
  if (!ol_is_integer(labels->dtype))
    return ol_fail(OL_ERROR_TYPE, "cross_entropy: labels must be integers, not %s",
                   ol_dtypes[labels->dtype].name);
  if (logits->ndim == 2 && (labels->ndim == 1 || (labels->ndim == 2 && labels->shape[1] == 1)) &&
      labels->shape[0] == logits->shape[0])
    return OL_OK;
  return ol_fail(OL_ERROR_VALUE,
                 "cross_entropy: logits of shape %s and labels of shape %s must be (N, C) and "
                 "either (N,) or (N, 1)",
                 ol_shape_text(logits->ndim, logits->shape).text,
                 ol_shape_text(labels->ndim, labels->shape).text);
}

// The gradient for a seed of 1 comes almost free with the loss, and is saved in place of the
// inputs. The labels are a private copy, so that nobody can change them once they are checked.
enum { GRADIENT, KEPT, SAVED_COUNT, LOSSES = SAVED_COUNT, LABELS, TEMPORARY_COUNT };

typedef struct loss_call {
  const ol_tensor *logits, *labels;
  ol_loss_options options;
  bool is_traced;
  int64_t kept; // rows that aren't ignored
  ol_tensor *own[TEMPORARY_COUNT];
} loss_call;

// Gives each ignored row the label -1 and the loss 0.
static ol_status check_labels(loss_call *call) {
  int64_t *labels = (int64_t *)call->own[LABELS]->data;
  const int64_t classes = call->logits->shape[1], ignored = call->options.ignore_index;
  // A uint64 label that has wrapped round equals no index.
  const bool ignores = call->options.ignores && (ignored >= 0 || call->labels->dtype != OL_UINT64);
  call->kept = call->labels->size;
  for (int64_t i = 0; i < call->labels->size; i++) {
    if (ignores && labels[i] == ignored) {
      labels[i] = -1;
      ((double *)call->own[LOSSES]->data)[i] = 0;
      call->kept--;
    } else if (OL_UNLIKELY((uint64_t)labels[i] >= (uint64_t)classes)) {
      return ol_fail(OL_ERROR_INDEX,
                     "cross_entropy: label %s of row %" PRId64 " is out of bounds for %" PRId64
                     " classes%s",
                     ol_integer_text(call->labels->dtype, labels[i]).text, i, classes,
                     call->options.ignores ? "" : "; if it is padding, give it as ignore_index");
    }
  }
  return OL_OK;
}

// Multiplies by the seed, which has one element or one for each row. That of an ignored row counts
// as 0, even if it is infinite.
static ol_status cross_entropy_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  const ol_tensor *unit = request->saved[GRADIENT], *seed = request->gradient;
  if (!seed->ndim) return ol_binary(request->context, OL_MULTIPLY, unit, seed, gradient);
  ol_tensor *column = NULL, *zero = NULL, *masked = NULL;
  OL_TRY(ol_tensor_restride(seed, 0, 2, (int64_t[]){seed->size, 1},
                            (int64_t[]){ol_strides(seed)[0], 0}, &column));
  const ol_tensor *kept = request->saved[KEPT];
  ol_status status = kept ? ol_scalar(seed->dtype, 0, &zero) : OL_OK;
  if (zero)
    status =
        ol_apply(request->context, OL_WHERE, 3, (const ol_tensor *[]){kept, column, zero}, &masked);
  if (status == OL_OK)
    status = ol_binary(request->context, OL_MULTIPLY, unit, masked ? masked : column, gradient);
  ol_tensor_release(masked);
  ol_tensor_release(zero);
  ol_tensor_release(column);
  return status;
}

static ol_status mark_kept_rows(loss_call *call) {
  const ol_tensor *labels = call->own[LABELS];
  OL_TRY(ol_create_result(OL_BOOL, 2, (int64_t[]){labels->size, 1}, &call->own[KEPT]));
  for (int64_t i = 0; i < labels->size; i++)
    ((bool *)call->own[KEPT]->data)[i] = ((const int64_t *)labels->data)[i] >= 0;
  return OL_OK;
}

// The losses are float64, since one that overflows may still leave a mean that doesn't.
static ol_status compute_rows(loss_call *call, ol_dtype working) {
  ol_tensor **own = call->own;
  const bool traced = call->is_traced;
  if (traced) OL_TRY(ol_create_result(working, 2, call->logits->shape, &own[GRADIENT]));
  OL_TRY(ol_create_result(OL_FLOAT64, call->labels->ndim, call->labels->shape, &own[LOSSES]));
  OL_TRY(ol_as_packed(call->labels, OL_INT64, true, &own[LABELS]));
  OL_TRY(check_labels(call));
  if (traced && call->options.reduction == OL_LOSS_NONE && call->kept < call->labels->size)
    OL_TRY(mark_kept_rows(call));
  const double share =
      call->options.reduction == OL_LOSS_MEAN ? 1 / (double)OL_MAX(call->kept, 1) : 1;
  const ol_tensor *const operands[] = {own[GRADIENT], call->logits, own[LOSSES], own[LABELS]};
  return ol_for_each_row(&(ol_row_job){traced ? OL_ROW_LOSS_AND_GRADIENT : OL_ROW_LOSS, working, 1,
                                       operands + !traced, 3 + traced, traced, 2, &share});
}

static ol_status compute(loss_call *call, ol_dtype dtype, ol_tensor **out) {
  OL_TRY(compute_rows(call, ol_working_float(dtype)));
  const ol_tensor *losses = call->own[LOSSES];
  if (call->options.reduction == OL_LOSS_NONE) return ol_as_packed(losses, dtype, false, out);
  const ol_fold fold = {OL_FOLD_SUM, OL_FLOAT64, call->options.reduction == OL_LOSS_MEAN,
                        UINT64_MAX};
  const ol_strided elements = ol_elements(losses);
  double total = 0;
  OL_TRY(ol_fold_elements(&fold, &elements, (char *)&total, OL_FLOAT64, sizeof total));
  if (fold.averages) total *= (double)losses->size / (double)call->kept;
  return ol_scalar(dtype, total, out);
}

ol_status ol_cross_entropy_with(const ol_context *context, const ol_tensor *logits,
                                const ol_tensor *labels, const ol_loss_options *options,
                                ol_tensor **result) {
  ol_dtype dtype = OL_DTYPE_ANY;
  OL_TRY(ol_check_operands(name, 2, (const ol_tensor *[]){logits, labels}));
  OL_TRY(ol_float_result(name, logits->dtype, &dtype));
  OL_TRY(check_shapes(logits, labels));
  if (options && (unsigned)options->reduction > OL_LOSS_NONE)
    return ol_fail(OL_ERROR_VALUE, "%s: %d is not a reduction", name, (int)options->reduction);
  loss_call call = {logits, labels, options ? *options : (ol_loss_options){0},
                    ol_is_traced(context, 1, &logits)};
  ol_tensor *out = NULL;
  ol_status status = compute(&call, dtype, &out);
  const ol_operation operation = {
      name, cross_entropy_gradient, 1, &logits, SAVED_COUNT, (const ol_tensor *const *)call.own};
  if (status == OL_OK && call.is_traced) status = ol_trace(context, &operation, out);
  for (int i = 0; i < TEMPORARY_COUNT; i++) ol_tensor_release(call.own[i]);
  return ol_deliver(status, out, result);
}

ol_status ol_cross_entropy(const ol_context *context, const ol_tensor *logits,
                           const ol_tensor *labels, ol_tensor **result) {
  return ol_cross_entropy_with(context, logits, labels, NULL, result);
}
