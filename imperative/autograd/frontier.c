#include "imperative/autograd/frontier.h"

#include "imperative/autograd/leaf.h"
#include "imperative/autograd/trace.h"

ol_reached *ol_frontier_reach(ol_frontier *frontier, ol_node *node) {
  const uintptr_t start = (uintptr_t)node->order;
  if (frontier->latest && frontier->latest->node == node) return frontier->latest;
  const bool is_beyond_tree = !frontier->tree || start >= frontier->tree->last_end;
  ol_interval *found = is_beyond_tree ? NULL : frontier->tree;
  while (found && found->start != start) found = start < found->start ? found->left : found->right;
  if (found) return (ol_reached *)found;
  ol_reached *added = ol_object_allocate(sizeof *added), *earlier = added;
  if (!added) return NULL;
  *added = (ol_reached){{start, start + 1}, ol_node_retain(node)};
  if (frontier->latest ? start > frontier->latest->position.start : is_beyond_tree) {
    earlier = frontier->latest;
    frontier->latest = added;
  }
  if (earlier) ol_intervals_add(&frontier->tree, &earlier->position);
  return added;
}

ol_reached *ol_frontier_take_latest(ol_frontier *frontier) {
  ol_reached *latest = frontier->latest;
  frontier->latest = NULL;
  if (latest || !frontier->tree) return latest;
  ol_interval *last = frontier->tree;
  while (last->right) last = last->right;
  ol_intervals_remove(&frontier->tree, last);
  return (ol_reached *)last;
}

void ol_reached_release(ol_reached *reached) {
  ol_tensor_release(reached->gradient);
  ol_node_release(reached->node);
  ol_object_free(reached, sizeof *reached);
}

static ol_status own_sum(ol_frontier *frontier, ol_node *node, ol_tensor **sum) {
  ol_reached *reached = ol_frontier_reach(frontier, node);
  if (!reached) return OL_ERROR_MEMORY;
  OL_TRY(reached->gradient ? ol_make_private(&reached->gradient)
                           : ol_tensor_create_zeros(ol_cpu_place(), node->dtype, node->ndim,
                                                    node->shape, &reached->gradient));
  *sum = ol_tensor_retain(reached->gradient);
  return OL_OK;
}

// A view's sum is the same view of its base's sum, so `w.T[i]` costs a row and not all of `w.T`.
// `depth` bounds the views that are followed, which could be a chain of any length.
static ol_status find_sum(ol_frontier *frontier, ol_node *node, int depth, ol_tensor **sum) {
  ol_step *step = depth && node->is_view ? ol_node_retain_step(node) : NULL;
  ol_tensor *base = NULL;
  ol_status status = OL_OK;
  if (step && step->view && step->inputs[0] && !ol_load_relaxed(&step->inputs[0]->stopped))
    status = find_sum(frontier, step->inputs[0], depth - 1, &base);
  if (base) status = step->view(base, node, step->parameters, sum);
  ol_tensor_release(base);
  ol_step_release(step);
  return status != OL_OK || *sum ? status : own_sum(frontier, node, sum);
}

ol_status ol_strided_gradient_so_far(const ol_gradient_request *request, ol_tensor **sum) {
  enum { MOST_VIEWS = 16 };
  ol_backward_state *state = (ol_backward_state *)request;
  OL_TRY(find_sum(&state->frontier, state->input, MOST_VIEWS, &state->sum));
  *sum = state->sum;
  return OL_OK;
}
