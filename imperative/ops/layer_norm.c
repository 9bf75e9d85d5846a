#include "imperative/ops/dtypes.h"
#include "imperative/ops/rowwise.h"

#include <onloan/network.h>

enum { X, WEIGHT, BIAS, INPUT_COUNT };

// `affine` holds the weight and the bias, either of which may be NULL.
static ol_status map_rows(ol_row_kind kind, ol_dtype dtype, int count,
                          const ol_tensor *const *inputs, const ol_tensor *const affine[2],
                          double epsilon, ol_tensor **result) {
  ol_tensor *packed[2] = {0}, *out = NULL;
  ol_status status = ol_create_result(dtype, inputs[0]->ndim, inputs[0]->shape, &out);
  for (int i = 0; i < 2 && status == OL_OK; i++)
    if (affine[i]) status = ol_as_packed(affine[i], ol_working_float(dtype), false, &packed[i]);
  if (status == OL_OK) status = ol_pass_operands(2, affine);
  if (status == OL_OK) {
    const ol_normalisation given = {packed[0] ? packed[0]->data : NULL,
                                    packed[1] ? packed[1]->data : NULL, epsilon};
    const ol_tensor *const operands[] = {out, inputs[0], inputs[count - 1]};
    status = ol_for_each_row(&(ol_row_job){kind, ol_working_float(dtype), out->ndim - 1, operands,
                                           count + 1, 1, 0, &given});
  }
  ol_tensor_release(packed[0]);
  ol_tensor_release(packed[1]);
  return ol_deliver(status, out, result);
}

// Backward sums the weight's and the bias's over the rows.
static ol_status layer_norm_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  if (request->input == BIAS) return ol_pass_gradient(request, gradient);
  const ol_tensor *const inputs[] = {request->saved[X], request->gradient};
  const ol_tensor *const affine[2] = {request->saved[WEIGHT]};
  return map_rows(request->input == X ? OL_ROW_LAYER_NORM_GRADIENT : OL_ROW_LAYER_NORM_TERMS,
                  ol_working_float(request->gradient->dtype), 2, inputs, affine,
                  *(const double *)request->parameters, gradient);
}

static ol_status check(const ol_tensor *const *inputs, double epsilon, ol_dtype *dtype) {
  const ol_tensor *x = inputs[X];
  OL_TRY(ol_check_operands("layer_norm", 1, inputs));
  if (!(epsilon >= 0))
    return ol_fail(OL_ERROR_VALUE, "layer_norm: eps must be 0 or more, not %g", epsilon);
  if (x->ndim == 0) return ol_fail(OL_ERROR_VALUE, "layer_norm: shape () has no axis to normalise");
  *dtype = x->dtype;
  for (int i = WEIGHT; i <= BIAS; i++) {
    if (!inputs[i]) continue;
    OL_TRY(ol_check_operands("layer_norm", 1, &inputs[i]));
    if (!ol_same_shape(inputs[i]->ndim, inputs[i]->shape, 1, &x->shape[x->ndim - 1]))
      return ol_fail(OL_ERROR_VALUE, "layer_norm: a %s of shape %s doesn't fit the last axis of %s",
                     i == WEIGHT ? "weight" : "bias",
                     ol_shape_text(inputs[i]->ndim, inputs[i]->shape).text,
                     ol_shape_text(x->ndim, x->shape).text);
    *dtype = ol_promote(*dtype, inputs[i]->dtype);
  }
  return ol_float_result("layer_norm", *dtype, dtype);
}

ol_status ol_layer_norm(const ol_context *context, const ol_tensor *x, const ol_tensor *weight,
                        const ol_tensor *bias, double epsilon, ol_tensor **result) {
  const ol_tensor *const inputs[] = {x, weight, bias};
  ol_dtype dtype = OL_DTYPE_ANY;
  OL_TRY(check(inputs, epsilon, &dtype));
  ol_tensor *out = NULL;
  OL_TRY(map_rows(OL_ROW_LAYER_NORM, dtype, 1, inputs, inputs + WEIGHT, epsilon, &out));
  const bool for_x = ol_needs_gradient(x);
  const ol_tensor *const saved[] = {for_x || ol_needs_gradient(weight) ? x : NULL,
                                    for_x ? weight : NULL};
  const ol_operation operation = {"layer_norm", layer_norm_gradient, INPUT_COUNT, inputs, 2, saved,
                                  &epsilon,     sizeof epsilon};
  return ol_deliver(ol_trace(context, &operation, out), out, result);
}
