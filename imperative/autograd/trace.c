#include "imperative/autograd/trace.h"

#include "memory/util/arithmetic.h"

#include <string.h>

const ol_context ol_untraced = {.no_grad = true};

ol_status ol_pass_gradient(const ol_gradient_request *request, ol_tensor **gradient) {
  *gradient = ol_tensor_retain((ol_tensor *)request->gradient);
  return OL_OK;
}

// With its inputs and parameters, and nothing saved yet.
static ol_step *create_step(const ol_operation *operation) {
  const size_t saved_at = sizeof(ol_step) + sizeof(ol_node *) * (size_t)operation->input_count;
  const size_t parameters_at = ol_round_up(
      saved_at + sizeof(ol_saved) * (size_t)operation->saved_count, _Alignof(max_align_t));
  const size_t size = parameters_at + operation->parameter_size;
  ol_step *step = ol_object_allocate(size);
  if (!step) return NULL;
  *step = (ol_step){.references = 1,
                    .input_count = operation->input_count,
                    .size = size,
                    .name = operation->name,
                    .gradient = operation->gradient,
                    .parameters = (char *)step + parameters_at,
                    .saved = (ol_saved *)((char *)step + saved_at)};
  if (operation->parameter_size)
    memcpy(step->parameters, operation->parameters, operation->parameter_size);
  for (int i = 0; i < operation->input_count; i++) {
    const ol_tensor *input = operation->inputs[i];
    step->inputs[i] = ol_needs_gradient(input) ? ol_node_retain(ol_node_of(input)) : NULL;
  }
  return step;
}

static ol_status attach(ol_step *step, const ol_operation *operation, ol_tensor *result) {
  for (int i = 0; i < operation->saved_count; i++)
    OL_TRY(ol_saved_init(&step->saved[step->saved_count++], operation->saved[i]));
  ol_node *node = ol_node_create(result, step);
  if (!node) return OL_ERROR_MEMORY;
  node->is_view = step->input_count == 1 && step->saved_count == 0 &&
                  operation->inputs[0]->allocation == result->allocation;
  ol_store_release(&result->graph, &node->link);
  return OL_OK;
}

static ol_status check_operation(const ol_operation *operation, const ol_tensor *result) {
  if (!operation || !result || !operation->name || !operation->gradient)
    return ol_fail(OL_ERROR_VALUE, "tracing needs a name, a gradient and a result, not NULL");
  if (operation->input_count < 0 || (operation->input_count && !operation->inputs) ||
      (operation->saved_count && !operation->saved) ||
      (operation->parameter_size && !operation->parameters) ||
      operation->parameter_size > INT32_MAX)
    return ol_fail(OL_ERROR_VALUE, "%s: a count or size doesn't fit its array", operation->name);
  if (operation->saved_count < 0 || operation->saved_count > OL_MAX_SAVED)
    return ol_fail(OL_ERROR_VALUE, "%s: an operator can save up to %d values, not %d",
                   operation->name, OL_MAX_SAVED, operation->saved_count);
  return OL_OK;
}

ol_status ol_trace(const ol_context *context, const ol_operation *operation, ol_tensor *result) {
  OL_TRY(check_operation(operation, result));
  if (!ol_is_traced(context, operation->input_count, operation->inputs) ||
      !ol_is_inexact(result->dtype))
    return OL_OK;
  if (!ol_is_computed_float(result->dtype))
    return ol_fail(OL_ERROR_TYPE, "%s: %s can't carry a gradient; use detach() or no_grad()",
                   operation->name, ol_dtypes[result->dtype].name);
  if (ol_node_of(result))
    return ol_fail(OL_ERROR_VALUE, "%s: the result is in a graph already; give a new tensor",
                   operation->name);
  ol_step *step = create_step(operation);
  if (!step) return OL_ERROR_MEMORY;
  const ol_status status = attach(step, operation, result);
  if (status != OL_OK) ol_step_release(step);
  return status;
}

bool ol_has_other_views(const ol_tensor *tensor) {
  pthread_mutex_lock(&ol_graph_lock);
  uint32_t others = ol_allocation_references(tensor->allocation) - 1;
  for (const ol_saved *saved = tensor->allocation->saved_values; saved; saved = saved->next)
    others--;
  pthread_mutex_unlock(&ol_graph_lock);
  return others != 0;
}

void ol_tensor_take_node(ol_tensor *target, ol_tensor *from) {
  from->graph = atomic_exchange(&target->graph, from->graph);
}

ol_status ol_refuse_write(const char *name, const ol_tensor *destination) {
  if (ol_needs_gradient(destination))
    return ol_fail(
        OL_ERROR_RUNTIME,
        "%s: can't write to a Variable that needs a gradient. Update it under no_grad(), "
        "or make a new Variable, with where() or concat() for a part",
        name);
  return ol_fail(OL_ERROR_RUNTIME,
                 "%s: the write would lose the gradient of the value. Build the result with "
                 "where(), stack() or concat(), or write the value's detach()",
                 name);
}
