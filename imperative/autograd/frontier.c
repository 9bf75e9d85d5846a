#include "imperative/autograd/frontier.h"

#include "imperative/autograd/leaf.h"
#include "imperative/autograd/trace.h"

ol_reached *ol_frontier_reach(ol_interval **frontier, ol_node *node) {
  const uintptr_t start = (uintptr_t)node->order + INT64_MAX; // leaves are negative
  ol_interval *found = ol_intervals_find(*frontier, &(ol_interval){start, start + 1, 1});
  if (found) return (ol_reached *)found;
  ol_reached *added = ol_object_allocate(sizeof *added);
  if (!added) return NULL;
  *added = (ol_reached){{start, start + 1}, ol_node_retain(node)};
  ol_intervals_add(frontier, &added->position);
  return added;
}

ol_reached *ol_frontier_take_latest(ol_interval **frontier) {
  ol_interval *latest = *frontier;
  while (latest && latest->right) latest = latest->right;
  if (latest) ol_intervals_remove(frontier, latest);
  return (ol_reached *)latest;
}

void ol_reached_release(ol_reached *reached) {
  ol_tensor_release(reached->gradient);
  ol_node_release(reached->node);
  ol_object_free(reached, sizeof *reached);
}

ol_status ol_gradient_so_far(const ol_gradient_request *request, ol_tensor **sum) {
  ol_backward_state *state = (ol_backward_state *)request;
  ol_tensor **held = &state->target->gradient;
  OL_TRY(*held ? ol_make_private(held)
               : ol_tensor_create_zeros(ol_cpu_place(), request->dtype, request->ndim,
                                        request->shape, held));
  state->added_directly = true;
  *sum = *held;
  return OL_OK;
}
