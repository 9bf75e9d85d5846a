// The graph. A tensor that has ever needed a gradient points to a node, and the node of a result
// points to the step that made it. Nothing in the graph points back to such a tensor.
#pragma once

#include "imperative/autograd/saved.h"

#include <onloan/gradient.h>

typedef struct ol_node ol_node;

// Takes the same view of `base` as a step took of its input. Gives NULL if that would need a copy.
typedef ol_status ol_view_function(const ol_tensor *base, const ol_node *result,
                                   const void *parameters, ol_tensor **view);

// One recorded call. It is counted apart from its node, since one backward may free it while
// another is running it.
typedef struct ol_step {
  _Atomic uint32_t references;
  int input_count, saved_count;
  size_t size; // of the step with its inputs, saved values and parameters
  const char *name;
  ol_gradient_function *gradient;
  ol_view_function *view; // may be NULL
  void *parameters;       // these two point into the step
  ol_saved *saved;
  struct ol_step *next_dead;
  ol_node *inputs[]; // NULL where no gradient is needed
} ol_step;

struct ol_node {
  ol_graph_link link;
  _Atomic uint32_t references;
  _Atomic bool stopped;
  _Atomic bool is_leaf; // a result becomes one for good when it is stopped
  bool is_view;         // it follows its input's memory, so its step stays valid after a backward
  uint8_t dtype, ndim;
  int64_t order;       // unique; above that of every input
  ol_step *step;       // under ol_graph_lock; NULL for a leaf, and once backward has freed it
  ol_tensor *gradient; // under ol_graph_lock; what a leaf has collected
  int64_t shape[];
};

static inline ol_node *ol_node_of(const ol_tensor *tensor) {
  return (ol_node *)ol_load_acquire(&((ol_tensor *)tensor)->graph);
}

static inline bool ol_node_is_leaf(const ol_node *node) { return ol_load_relaxed(&node->is_leaf); }

// Takes NULL.
static inline bool ol_needs_gradient(const ol_tensor *tensor) {
  ol_node *node = tensor ? ol_node_of(tensor) : NULL;
  return node && !ol_load_relaxed(&node->stopped);
}

// A node for `tensor` with one reference, which steals the one to `step`; NULL makes a leaf.
// On a NULL result, memory is exhausted and the step is still the caller's.
ol_node *ol_node_create(const ol_tensor *tensor, ol_step *step);

static inline ol_node *ol_node_retain(ol_node *node) {
  atomic_fetch_add_explicit(&node->references, 1, memory_order_relaxed);
  return node;
}

// A new reference to the node's step, or NULL.
ol_step *ol_node_retain_step(ol_node *node);

// Removes the node's step, and gives the caller the reference to it. May be NULL.
ol_step *ol_node_take_step(ol_node *node);

// Neither recurses, however long the chain that it frees. Both take NULL.
void ol_node_release(ol_node *node);
void ol_step_release(ol_step *step);
