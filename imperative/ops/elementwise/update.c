// Elementwise operators that write into a tensor.
#include "imperative/copy/copy.h"
#include "imperative/ops/elementwise/call.h"
#include "imperative/ops/write.h"
#include "imperative/tensor/overlap.h"

static ol_status check_destination(const ol_call *call, const ol_tensor *destination) {
  const char *name = call->definition->name;
  OL_TRY(ol_check_operands(name, 1, &destination));
  return ol_check_destination(name, call->dtype, call->ndim, call->shape, true, destination);
}

static bool overlaps_itself(const ol_tensor *tensor) {
  if (ol_tensor_is_contiguous(tensor)) return false;
  const ol_strided elements = ol_elements(tensor);
  ol_iterator iterator;
  ol_iterator_init(&iterator, 1, &elements);
  return ol_iterator_revisits(&iterator, ol_itemsize(tensor));
}

// Whether a write could change an element that has yet to be read.
static bool is_hazardous(const ol_map *map, const ol_tensor *destination) {
  const ol_strided to = ol_elements(destination);
  for (int k = 1; k < map->count; k++) {
    if (map->operands[k] == destination) continue;
    const ol_strided from = ol_elements(map->operands[k]);
    if (ol_may_overlap(&to, &from) &&
        !(ol_same_shape(to.ndim, to.shape, from.ndim, from.shape) && ol_same_elements(&to, &from)))
      return true;
  }
  return overlaps_itself(destination);
}

static ol_status write_through_copy(ol_call *call, const ol_tensor *destination) {
  ol_tensor *made = NULL;
  OL_TRY(ol_map_to_new(&call->map, call->dtype, call->ndim, call->shape, &made));
  ol_status status = ol_tensor_pass(destination, OL_WRITE);
  if (status == OL_OK)
    status = ol_copy_claimed(destination, made, "the result can't be computed in its destination");
  ol_tensor_decref(made);
  return status;
}

static ol_status write_result(ol_call *call, const ol_tensor *destination) {
  ol_map *map = &call->map;
  // A result of a small float must be rounded to that before it is widened.
  const bool rounds_twice = call->dtype != map->dtypes[0] && call->dtype != destination->dtype;
  OL_TRY(ol_tensor_pass(destination, OL_WRITE));
  if (rounds_twice || is_hazardous(map, destination)) return write_through_copy(call, destination);
  OL_TRY(ol_pass_operands(map->count - 1, map->operands + 1));
  map->operands[0] = destination;
  ol_map_run(map);
  return OL_OK;
}

ol_status ol_apply_into(const ol_context *context, ol_elementwise op, int count,
                        const ol_tensor *const *operands, const ol_tensor *destination) {
  ol_call call;
  OL_TRY(ol_call_resolve(op, count, operands, &call));
  OL_TRY(check_destination(&call, destination));
  if (ol_call_is_traced(context, &call)) return ol_refuse_write(call.definition->name, destination);
  OL_TRY(ol_check_write(context, call.definition->name, destination, NULL));
  return write_result(&call, destination);
}

static ol_status update_with_gradient(const ol_context *context, ol_call *call, ol_tensor *target) {
  ol_tensor *made = NULL;
  OL_TRY(ol_call_run(context, call, &made));
  const ol_status status = ol_update_from(context, call->definition->name, made, target);
  ol_tensor_decref(made);
  return status;
}

ol_status ol_update(const ol_context *context, ol_elementwise op, ol_tensor *target,
                    const ol_tensor *value, ol_tensor **result) {
  ol_call call;
  OL_TRY(ol_call_resolve(op, 2, (const ol_tensor *const[]){target, value}, &call));
  OL_TRY(check_destination(&call, target));
  if (ol_call_is_traced(context, &call)) {
    OL_TRY(update_with_gradient(context, &call, target));
  } else {
    OL_TRY(ol_check_write(context, call.definition->name, target, NULL));
    OL_TRY(write_result(&call, target));
  }
  *result = ol_tensor_retain(target);
  return OL_OK;
}
