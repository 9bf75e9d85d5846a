#include "imperative/autograd/node.h"

static size_t node_size(int ndim) { return sizeof(ol_node) + sizeof(int64_t) * (size_t)ndim; }

static void release_link(ol_graph_link *link) { ol_node_release((ol_node *)link); }

ol_node *ol_node_create(const ol_tensor *tensor, ol_step *step) {
  static _Atomic int64_t created;
  ol_node *node = ol_object_allocate(node_size(tensor->ndim));
  if (!node) return NULL;
  const int64_t serial = atomic_fetch_add_explicit(&created, 1, memory_order_relaxed) + 1;
  *node = (ol_node){.link = {release_link},
                    .references = 1,
                    .is_leaf = !step,
                    .dtype = tensor->dtype,
                    .ndim = tensor->ndim,
                    .order = serial,
                    .step = step};
  for (int axis = 0; axis < tensor->ndim; axis++) node->shape[axis] = tensor->shape[axis];
  return node;
}

ol_step *ol_node_retain_step(ol_node *node) {
  pthread_mutex_lock(&ol_graph_lock);
  ol_step *step = node->step;
  if (step) atomic_fetch_add_explicit(&step->references, 1, memory_order_relaxed);
  pthread_mutex_unlock(&ol_graph_lock);
  return step;
}

ol_step *ol_node_take_step(ol_node *node) {
  pthread_mutex_lock(&ol_graph_lock);
  ol_step *step = node->step;
  node->step = NULL;
  pthread_mutex_unlock(&ol_graph_lock);
  return step;
}

// A sole holder can't race, so it skips the atomic decrement.
static bool was_last(_Atomic uint32_t *references) {
  return ol_load_acquire(references) == 1 ||
         atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}

// Returns the node's reference to its step if that is now the caller's to release.
static ol_step *decref_node(ol_node *node) {
  if (!node || !was_last(&node->references)) return NULL;
  ol_step *step = node->step;
  ol_tensor *gradient = node->gradient;
  ol_object_free(node, node_size(node->ndim));
  ol_tensor_release(gradient);
  return step;
}

static ol_step *decref_step(ol_step *step, ol_step *dead) {
  if (!step || !was_last(&step->references)) return dead;
  step->next_dead = dead;
  return step;
}

void ol_step_release(ol_step *step) {
  for (ol_step *dead = decref_step(step, NULL); dead;) {
    step = dead;
    dead = step->next_dead;
    for (int i = 0; i < step->input_count; i++)
      dead = decref_step(decref_node(step->inputs[i]), dead);
    for (int i = 0; i < step->saved_count; i++) ol_saved_release(&step->saved[i]);
    ol_object_free(step, step->size);
  }
}

void ol_node_release(ol_node *node) { ol_step_release(decref_node(node)); }
