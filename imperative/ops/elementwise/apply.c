// Elementwise operators that make a new tensor, and their gradients.
#include "imperative/engine/converter.h"
#include "imperative/ops/dtypes.h"
#include "imperative/ops/elementwise/call.h"

static ol_status elementwise_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  const ol_definition *definition = *(const ol_definition *const *)request->parameters;
  const ol_formula *formula = &definition->formulas[1 + request->input];
  const ol_tensor *incoming = request->gradient;
  if (!formula->kernel) return ol_pass_gradient(request, gradient);
  const ol_tensor *values[OL_VALUE_COUNT];
  for (int k = 0; k < formula->count; k++) {
    const int value = formula->values[k];
    values[value] = value == OL_VALUE_GRADIENT ? incoming : request->saved[value];
  }
  // Terms that backward will sum aren't rounded to a small float first.
  const bool is_summed =
      !ol_same_shape(incoming->ndim, incoming->shape, request->ndim, request->shape);
  const ol_dtype dtype = is_summed ? ol_working_float(incoming->dtype) : incoming->dtype;
  ol_map map;
  OL_TRY(ol_formula_map(definition, formula, values, dtype, &map));
  return ol_map_to_new(&map, dtype, incoming->ndim, incoming->shape, gradient);
}

// A condition gets no gradient, whatever its dtype.
static int first_input(const ol_call *call) { return call->definition->rule == OL_RULE_CHOOSE; }

bool ol_call_is_traced(const ol_context *context, const ol_call *call) {
  const int first = first_input(call);
  return ol_is_traced(context, call->definition->arity - first, call->values + first) &&
         call->dtype != OL_BOOL;
}

static ol_status trace(const ol_context *context, ol_call *call, ol_tensor *result) {
  const ol_definition *definition = call->definition;
  const ol_tensor *inputs[3] = {0}, *saved[OL_VALUE_GRADIENT] = {0};
  int saved_count = 0;
  call->values[OL_VALUE_RESULT] = result;
  for (int i = first_input(call); i < definition->arity; i++) {
    if (!ol_needs_gradient(call->values[i])) continue;
    inputs[i] = call->values[i];
    const ol_formula *formula = &definition->formulas[1 + i];
    for (int k = 0; k < formula->count; k++) {
      const int value = formula->values[k];
      if (value == OL_VALUE_GRADIENT) continue;
      saved[value] = call->values[value];
      if (value >= saved_count) saved_count = value + 1;
    }
  }
  const ol_operation operation = {.name = definition->name,
                                  .gradient = elementwise_gradient,
                                  .input_count = definition->arity,
                                  .inputs = inputs,
                                  .saved_count = saved_count,
                                  .saved = saved,
                                  .parameters = (const void *)&definition,
                                  .parameter_size = sizeof(const ol_definition *)};
  return ol_trace(context, &operation, result);
}

ol_status ol_call_run(const ol_context *context, ol_call *call, ol_tensor **result) {
  ol_tensor *made = NULL;
  OL_TRY(ol_map_to_new(&call->map, call->dtype, call->ndim, call->shape, &made));
  const bool traced = ol_call_is_traced(context, call);
  return ol_deliver(traced ? trace(context, call, made) : OL_OK, made, result);
}

ol_status ol_apply(const ol_context *context, ol_elementwise op, int count,
                   const ol_tensor *const *operands, ol_tensor **result) {
  ol_call call;
  OL_TRY(ol_call_resolve(op, count, operands, &call));
  return ol_call_run(context, &call, result);
}

ol_status ol_unary(const ol_context *context, ol_elementwise op, const ol_tensor *x,
                   ol_tensor **result) {
  return ol_apply(context, op, 1, &x, result);
}

ol_status ol_binary(const ol_context *context, ol_elementwise op, const ol_tensor *a,
                    const ol_tensor *b, ol_tensor **result) {
  return ol_apply(context, op, 2, (const ol_tensor *const[]){a, b}, result);
}

ol_status ol_scalar(ol_dtype dtype, double value, ol_tensor **result) {
  OL_TRY(ol_create_result(dtype, 0, NULL, result));
  if (dtype == OL_FLOAT32)
    *(float *)(*result)->data = (float)value;
  else
    ol_convert_value(dtype, (*result)->data, OL_FLOAT64, &value);
  return OL_OK;
}
