// Copies with gradients.
#include "imperative/ops/traced.h"

#include <onloan/copy.h>

ol_status ol_trace_copy(const ol_context *context, const ol_tensor *source, ol_tensor *copy) {
  return ol_trace(context, &(ol_operation){"astype", ol_pass_gradient, 1, &source}, copy);
}

ol_status ol_convert(const ol_context *context, const ol_tensor *source, ol_dtype dtype,
                     ol_place place, ol_tensor **result) {
  ol_tensor *copy = NULL;
  OL_TRY(ol_tensor_convert(source, dtype, place, &copy));
  return ol_deliver(ol_trace_copy(context, source, copy), copy, result);
}

ol_status ol_assign(const ol_context *context, const ol_tensor *destination,
                    const ol_tensor *source) {
  OL_TRY(ol_check_write(context, "assignment", destination, source));
  return ol_tensor_copy(destination, source);
}

// The parameters are the axis, and then where each input starts along it.
static ol_status join_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  const int64_t *parameters = request->parameters;
  const int64_t axis = parameters[0], start = parameters[1 + request->input];
  ol_index indices[OL_MAX_RANK];
  for (int i = 0; i < axis; i++) indices[i] = (ol_index){OL_INDEX_SLICE, 0, INT64_MAX, 1};
  indices[axis] = request->ndim < request->gradient->ndim
                      ? (ol_index){OL_INDEX_INTEGER, start}
                      : (ol_index){OL_INDEX_SLICE, start, start + request->shape[axis], 1};
  return ol_tensor_index(request->gradient, (int)axis + 1, indices, gradient);
}

ol_status ol_trace_join(const ol_context *context, int64_t count, const ol_tensor *const *sources,
                        int axis, ol_tensor *joined) {
  if (count > INT32_MAX) return ol_fail(OL_ERROR_VALUE, "too many tensors to join");
  if (!ol_is_traced(context, (int)count, sources)) return OL_OK;
  const size_t size = sizeof(int64_t) * (size_t)(count + 1);
  int64_t *parameters = ol_object_allocate(size);
  if (!parameters) return OL_ERROR_MEMORY;
  parameters[0] = axis;
  bool stacks = true;
  for (int64_t i = 0, start = 0; i < count; i++) {
    stacks = !sources[i] || sources[i]->ndim < joined->ndim;
    parameters[1 + i] = start;
    start += stacks ? 1 : sources[i]->shape[axis];
  }
  const ol_operation operation = {
      stacks ? "stack" : "concat", join_gradient, (int)count, sources, 0, NULL, parameters, size};
  const ol_status status = ol_trace(context, &operation, joined);
  ol_object_free(parameters, size);
  return status;
}

static ol_status deliver_join(const ol_context *context, int64_t count,
                              const ol_tensor *const *values, int64_t axis, ol_tensor *joined,
                              ol_tensor **result) {
  const int resolved = (int)(axis < 0 ? axis + joined->ndim : axis);
  return ol_deliver(ol_trace_join(context, count, values, resolved, joined), joined, result);
}

ol_status ol_stack(const ol_context *context, int64_t count, const ol_tensor *const *values,
                   int64_t axis, ol_dtype dtype, ol_place place, ol_tensor **result) {
  ol_tensor *joined = NULL;
  OL_TRY(ol_tensor_stack(count, values, axis, dtype, place, &joined));
  return deliver_join(context, count, values, axis, joined, result);
}

ol_status ol_concat(const ol_context *context, int64_t count, const ol_tensor *const *values,
                    int64_t axis, ol_dtype dtype, ol_place place, ol_tensor **result) {
  ol_tensor *joined = NULL;
  OL_TRY(ol_tensor_concat(count, values, axis, dtype, place, &joined));
  return deliver_join(context, count, values, axis, joined, result);
}
