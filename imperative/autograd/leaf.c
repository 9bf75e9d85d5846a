#include "imperative/autograd/leaf.h"

#include "imperative/copy/copy.h"
#include "imperative/ops/elementwise/call.h"
#include "imperative/ops/operator.h"
#include "memory/core/hooks.h"
#include "memory/os/fork.h"

// Threads take turns to add to one gradient. A holder never waits for the GIL.
static pthread_mutex_t turns[8];

OL_AT_LOAD void create_turns(void) {
  static ol_fork_handler handlers[OL_COUNT_OF(turns)];
  for (size_t i = 0; i < OL_COUNT_OF(turns); i++) {
    pthread_mutex_init(&turns[i], NULL);
    handlers[i].mutex = &turns[i];
    ol_fork_register(OL_FORK_GRAPH, &handlers[i]);
  }
}

bool ol_tensor_needs_gradient(const ol_tensor *tensor) { return ol_needs_gradient(tensor); }

static ol_status check_differentiable(const ol_tensor *tensor) {
  if (ol_is_differentiable(tensor->dtype)) return OL_OK;
  return ol_fail(OL_ERROR_TYPE,
                 "%s can't have a gradient; use float16, bfloat16, float32 or float64",
                 ol_dtypes[tensor->dtype].name);
}

// Gives the tensor a node that needs no gradient, unless it has one.
static ol_status provide_node(ol_tensor *tensor) {
  if (ol_node_of(tensor)) return OL_OK;
  OL_TRY(check_differentiable(tensor));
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
  if (node) ol_store_relaxed(&node->stopped, !needed);
  return OL_OK;
}

// Retains and returns what the leaf holds. If that is nothing, it takes `first`, which may be NULL.
static ol_tensor *find_or_start(ol_node *leaf, ol_tensor *first) {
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
  return node ? find_or_start(node, NULL) : NULL;
}

// Takes over the reference to `gradient`, which may be NULL.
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

static ol_status add_in_turn(const ol_node *leaf, const ol_tensor *total, const ol_tensor *term) {
  ol_call call;
  OL_TRY(ol_call_resolve(OL_ADD, 2, (const ol_tensor *const[]){total, term}, &call));
  call.map.operands[0] = total;
  OL_TRY(ol_tensor_pass(term, OL_READ));
  OL_TRY(ol_tensor_pass(total, OL_WRITE));
  pthread_mutex_t *turn = &turns[(uint64_t)leaf->order % OL_COUNT_OF(turns)];
  // A large map would let go of the GIL and wait for it again, so do that outside the turn.
  const bool quick = ol_map_work(&call.map) < OL_WORK_WITHOUT_GIL;
  void *token = NULL;
  if (!quick || pthread_mutex_trylock(turn) != 0) {
    token = ol_hooks.enter_wait();
    pthread_mutex_lock(turn);
  }
  ol_map_run(&call.map);
  pthread_mutex_unlock(turn);
  if (token) ol_hooks.leave_wait(token);
  return OL_OK;
}

ol_status ol_leaf_prepare(ol_node *leaf, ol_tensor **gradient) {
  ol_tensor *total = find_or_start(leaf, NULL);
  if (!total) return ol_make_private(gradient);
  const ol_status status = ol_tensor_pass(total, OL_WRITE);
  ol_tensor_decref(total);
  return status;
}

ol_status ol_leaf_collect(ol_node *leaf, ol_tensor **gradient) {
  ol_tensor *total = find_or_start(leaf, NULL);
  if (!total) {
    OL_TRY(ol_make_private(gradient));
    total = find_or_start(leaf, *gradient);
    if (!total) return OL_OK;
  }
  const ol_status status = add_in_turn(leaf, total, *gradient);
  ol_tensor_decref(total);
  return status;
}
