// Recording, as operators use it.
#pragma once

#include "imperative/autograd/node.h"

// A context that records nothing.
extern const ol_context ol_untraced;

// Whether a call on these inputs is to be recorded. An entry may be NULL.
static inline bool ol_is_traced(const ol_context *context, int count,
                                const ol_tensor *const *inputs) {
  if (context && context->no_grad) return false;
  for (int i = 0; i < count; i++)
    if (ol_needs_gradient(inputs[i])) return true;
  return false;
}

// The error for a write that would need a gradient. `destination` may be NULL.
OL_CHECKED ol_status ol_refuse_write(const char *name, const ol_tensor *destination);

// Refuses a write that would need a gradient. Either tensor may be NULL.
static inline OL_CHECKED ol_status ol_check_write(const ol_context *context, const char *name,
                                                  const ol_tensor *destination,
                                                  const ol_tensor *source) {
  if (destination && !ol_is_inexact(destination->dtype)) return OL_OK;
  const ol_tensor *const both[] = {destination, source};
  return ol_is_traced(context, 2, both) ? ol_refuse_write(name, destination) : OL_OK;
}

// Whether anything holds the tensor's memory besides the tensor and values saved for backward.
bool ol_has_other_views(const ol_tensor *tensor);

// After an in-place operator: `target` takes the place in the graph of `from`, a private tensor of
// its shape and dtype, which releases the old node. Like the write itself, this must not overlap
// another thread's use of `target`.
void ol_tensor_take_node(ol_tensor *target, ol_tensor *from);

// The gradient function of an operator that keeps its input's values.
ol_gradient_function ol_pass_gradient;

// For a gradient that touches few of its input's elements: the input's gradient so far, at first
// zeros. It has the input's shape and dtype and any strides, is past the gate, and belongs to
// backward. Add to it, and give NULL as the gradient. A function that does so is never called
// again, so it should save only values that nobody else can write.
OL_CHECKED ol_status ol_strided_gradient_so_far(const ol_gradient_request *request,
                                                ol_tensor **sum);
