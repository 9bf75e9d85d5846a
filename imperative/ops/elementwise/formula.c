#include "imperative/ops/elementwise/formula.h"

#include "imperative/ops/dtypes.h"

// Promotion takes uint64 and a signed integer to float64, which would compare them inexactly.
static int column_for_comparison(ol_map *map, ol_dtype dtype) {
  map->dtypes[0] = OL_BOOL;
  if (dtype != OL_FLOAT64 || !ol_is_integer(map->operands[1]->dtype) ||
      !ol_is_integer(map->operands[2]->dtype))
    return dtype;
  for (int k = 1; k <= 2; k++)
    map->dtypes[k] = map->operands[k]->dtype == OL_UINT64 ? OL_UINT64 : OL_INT64;
  return map->dtypes[1] == OL_INT64 ? OL_SIGNED_WITH_UNSIGNED : OL_UNSIGNED_WITH_SIGNED;
}

ol_status ol_formula_map(const ol_definition *definition, const ol_formula *formula,
                         const ol_tensor *const *values, ol_dtype dtype, ol_map *map) {
  const ol_kernel *kernel = formula->kernel;
  const ol_dtype given = dtype;
  if (!kernel->of[dtype] && ol_is_computed_float(dtype)) dtype = ol_working_float(dtype);
  map->effort = definition->effort;
  map->count = 1 + formula->count;
  map->dtypes[0] = dtype;
  for (int k = 1; k < map->count; k++) {
    map->operands[k] = values[formula->values[k - 1]];
    map->dtypes[k] = dtype;
  }
  if (definition->rule == OL_RULE_CHOOSE) map->dtypes[1] = OL_BOOL;
  const int column =
      definition->rule == OL_RULE_COMPARE ? column_for_comparison(map, dtype) : (int)dtype;
  map->loop = kernel->of[column];
  const bool has_singles = kernel->with_single && kernel->with_single[column][0];
  map->with_single = has_singles ? kernel->with_single[column] : NULL;
  return map->loop ? OL_OK : ol_refuse_dtype(definition->name, given);
}

static int64_t step_along(const ol_tensor *input, int axes_from_the_end) {
  const int axis = input->ndim - axes_from_the_end;
  return axis < 0 || input->shape[axis] == 1 ? 0 : llabs(ol_strides(input)[axis]);
}

// Negative if the inputs that step along both axes all have `axis` inside `other`, 0 if there are
// none, and otherwise positive. Axes are counted from the end.
static int compare_axes(const ol_map *map, int axis, int other) {
  int order = 0;
  for (int k = 1; k < map->count; k++) {
    const int64_t step = step_along(map->operands[k], axis);
    const int64_t other_step = step_along(map->operands[k], other);
    if (!step || !other_step) continue;
    if (step >= other_step) return 1;
    order = -1;
  }
  return order;
}

// NumPy's order "K". Keeping the inputs' order spares a transposition.
static void follow_inputs(const ol_map *map, ol_tensor *fresh) {
  const int ndim = fresh->ndim;
  int order[OL_MAX_RANK]; // the innermost first
  bool moved = false;
  for (int next = 0; next < ndim; next++) {
    int at = next;
    for (int inner = next - 1, sign = 0; inner >= 0 && sign <= 0; inner--) {
      sign = compare_axes(map, next + 1, order[inner]);
      if (sign < 0) at = inner;
    }
    for (int i = next; i > at; i--) order[i] = order[i - 1];
    order[at] = next + 1;
    moved |= at != next;
  }
  int64_t stride = ol_itemsize(fresh);
  for (int i = 0; moved && i < ndim; i++) {
    fresh->shape[2 * ndim - order[i]] = stride;
    stride *= fresh->shape[ndim - order[i]];
  }
}

ol_status ol_map_to_new(ol_map *map, ol_dtype dtype, int ndim, const int64_t *shape,
                        ol_tensor **result) {
  ol_tensor *fresh = NULL;
  OL_TRY(ol_create_result(dtype, ndim, shape, &fresh));
  if (ndim > 1 && fresh->size > 1) follow_inputs(map, fresh);
  map->operands[0] = fresh;
  const ol_status status = ol_pass_operands(map->count - 1, map->operands + 1);
  if (status == OL_OK) ol_map_run(map);
  return ol_deliver(status, fresh, result);
}
