// Gradients: which tensors need one, backward, and operators of your own. Part of onloan::ops.
// All calls work from any thread. A NULL context stands for one that records.
#ifndef ONLOAN_GRADIENT_H
#define ONLOAN_GRADIENT_H

#include <onloan/context.h>
#include <onloan/tensor.h>

OL_EXTERN_C_BEGIN

// False for NULL. It is the opposite of Python's `stop_gradient`.
bool ol_tensor_needs_gradient(const ol_tensor *tensor);

// A tensor that no recorded operator made becomes a leaf, which collects a gradient. Only float16,
// bfloat16, float32 and float64 can need one. Views that exist already stay as they are. A result
// that stops needing one loses its graph for good, and is a leaf if it needs one again.
OL_CHECKED ol_status ol_tensor_set_needs_gradient(ol_tensor *tensor, bool needed);

// What a leaf has collected, or NULL. The caller owns one reference. It is writable, on CPUPlace,
// and of the leaf's shape and dtype; a later backward adds to it in place.
ol_tensor *ol_tensor_gradient(const ol_tensor *tensor);

// Gives a leaf a copy of `gradient`, which must have its shape. NULL clears it.
OL_CHECKED ol_status ol_tensor_set_gradient(ol_tensor *tensor, const ol_tensor *gradient);

// Adds the gradient of `root` to every leaf that it depends on. `seed` has the root's shape; NULL
// stands for ones. Unless `retain_graph` is set, the graph is freed and can't be run again.
OL_CHECKED ol_status ol_backward(const ol_tensor *root, const ol_tensor *seed, bool retain_graph);

// What backward asks of an operator. All of it belongs to backward and lasts for the call.
typedef struct ol_gradient_request {
  const ol_context *context; // records nothing; for the operators that the function calls
  // With respect to the result, in its shape and dtype, on the host. It may have any strides, zero
  // included. Don't write to it.
  const ol_tensor *gradient;
  int input;      // whose gradient is wanted
  ol_dtype dtype; // of that input, like the next two
  int ndim;
  const int64_t *shape;
  const ol_tensor *const *saved; // the values as they were when they were recorded
  const void *parameters;
} ol_gradient_request;

// Gives one reference to the gradient with respect to an input, or NULL for zero. It may be the
// request's gradient or a view of it, but not a saved value. Backward sums it over the axes along
// which the input was broadcast, and converts it to the input's dtype.
//
// It is called for each input that needs a gradient, on the thread that runs backward. It is called
// again if another thread wrote to a saved value meanwhile, so it should have no side effects.
typedef ol_status ol_gradient_function(const ol_gradient_request *request, ol_tensor **gradient);

// One call of an operator. Nothing in it need outlive ol_trace, but for `name` and `gradient`.
typedef struct ol_operation {
  const char *name;
  ol_gradient_function *gradient;
  int input_count;
  const ol_tensor *const *inputs; // an entry may be NULL
  int saved_count;
  // Inputs, the result or anything else that the gradient reads; an entry may be NULL. A value is
  // copied only once something could change it.
  const ol_tensor *const *saved;
  const void *parameters; // plain bytes, which are copied and aligned as malloc aligns
  size_t parameter_size;
} ol_operation;

enum { OL_MAX_SAVED = 8 };

// Records that `operation` made `result`, a new tensor whose values are complete and whose write
// access has ended. Does nothing under `no_grad`, if no input needs a gradient, or if the result
// holds integers or truth values.
OL_CHECKED ol_status ol_trace(const ol_context *context, const ol_operation *operation,
                              ol_tensor *result);

OL_EXTERN_C_END
#endif
