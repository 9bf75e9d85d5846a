#include "imperative/autograd/leaf.h"

#include "imperative/copy/copy.h"

bool ol_tensor_needs_gradient(const ol_tensor *tensor) { return ol_needs_gradient(tensor); }

// Gives the tensor a node that needs no gradient, unless it has one.
static ol_status provide_node(ol_tensor *tensor) {
  if (ol_node_of(tensor)) return OL_OK;
  if (!ol_is_computed_float(tensor->dtype))
    return ol_fail(OL_ERROR_TYPE,
                   "%s can't have a gradient; use float16, bfloat16, float32 or float64",
                   ol_dtypes[tensor->dtype].name);
  ol_node *leaf = ol_node_create(tensor, NULL);
  if (!leaf) return OL_ERROR_MEMORY;
  ol_store_relaxed(&leaf->stopped, true);
  ol_graph_link *none = NULL;
  if (!atomic_compare_exchange_strong(&tensor->graph, &none, &leaf->link)) ol_node_release(leaf);
  return OL_OK;
}

ol_status ol_tensor_set_needs_gradient(ol_tensor *tensor, bool needed) {
  if (!tensor) return ol_fail(OL_ERROR_VALUE, "NULL can't need a gradient");
  if (needed) OL_TRY(provide_node(tensor));
  ol_node *node = ol_node_of(tensor);
  if (!node) return OL_OK;
  ol_store_relaxed(&node->stopped, !needed);
  if (!needed && !atomic_exchange(&node->is_leaf, true)) ol_step_release(ol_node_take_step(node));
  return OL_OK;
}

ol_tensor *ol_leaf_gradient(ol_node *leaf, ol_tensor *first) {
  pthread_mutex_lock(&ol_graph_lock);
  ol_tensor *held = leaf->gradient;
  if (held)
    ol_tensor_retain(held);
  else if (first)
    leaf->gradient = ol_tensor_retain(first);
  pthread_mutex_unlock(&ol_graph_lock);
  return held;
}

ol_tensor *ol_tensor_gradient(const ol_tensor *tensor) {
  ol_node *node = tensor ? ol_node_of(tensor) : NULL;
  return node ? ol_leaf_gradient(node, NULL) : NULL;
}

// Steals the reference to `gradient`, which may be NULL.
static void replace_gradient(ol_node *leaf, ol_tensor *gradient) {
  pthread_mutex_lock(&ol_graph_lock);
  ol_tensor *former = leaf->gradient;
  leaf->gradient = gradient;
  pthread_mutex_unlock(&ol_graph_lock);
  ol_tensor_release(former);
}

static bool holds(const ol_tensor *tensor, const ol_tensor *gradient) {
  ol_tensor *held = ol_tensor_gradient(tensor);
  const bool same = held == gradient;
  ol_tensor_release(held);
  return same;
}

ol_status ol_tensor_set_gradient(ol_tensor *tensor, const ol_tensor *gradient) {
  if (!tensor) return ol_fail(OL_ERROR_VALUE, "NULL can't have a gradient");
  if (!gradient) {
    if (ol_node_of(tensor)) replace_gradient(ol_node_of(tensor), NULL);
    return OL_OK;
  }
  if (holds(tensor, gradient)) return OL_OK; // as after `w.grad *= 0.5`
  if (!ol_same_shape(tensor->ndim, tensor->shape, gradient->ndim, gradient->shape))
    return ol_fail(OL_ERROR_VALUE, "a gradient of shape %s doesn't fit shape %s",
                   ol_shape_text(gradient->ndim, gradient->shape).text,
                   ol_shape_text(tensor->ndim, tensor->shape).text);
  OL_TRY(provide_node(tensor));
  if (!ol_node_is_leaf(ol_node_of(tensor)))
    return ol_fail(OL_ERROR_RUNTIME, "only a leaf has a gradient, and an operator made this one");
  ol_tensor *copy = NULL;
  OL_TRY(ol_tensor_convert(gradient, tensor->dtype, ol_cpu_place(), &copy));
  replace_gradient(ol_node_of(tensor), copy);
  return OL_OK;
}

ol_status ol_make_private(ol_tensor **gradient) {
  if (ol_is_private(*gradient)) return OL_OK;
  ol_tensor *copy = NULL;
  OL_TRY(ol_tensor_convert_unasked(*gradient, OL_DTYPE_ANY, ol_cpu_place(),
                                   "backward: a gradient needs memory of its own", &copy));
  ol_tensor_decref(*gradient);
  *gradient = copy;
  return OL_OK;
}
