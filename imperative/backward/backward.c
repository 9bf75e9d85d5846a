// Backward visits nodes from the last made to the first, so each has its whole gradient when it
// is visited, and no leaf changes before all that can fail has succeeded.
#include "imperative/autograd/frontier.h"
#include "imperative/backward/accumulate.h"
#include "imperative/copy/copy.h"
#include "imperative/ops/operator.h"
#include "imperative/ops/reduce.h"

#include <onloan/elementwise.h>
#include <onloan/view.h>

// One step's run.
typedef struct visit {
  ol_backward_state *state;
  const ol_step *step;
  ol_tensor *saved[OL_MAX_SAVED]; // owned
} visit;

// Takes the step's saved values as they are now. Returns whether any has moved since the last call,
// which is how backward learns that another thread has written to the one that it was reading.
static bool refresh_saved(visit *current) {
  const int count = current->step->saved_count;
  if (!count) return false;
  ol_tensor *stale[OL_MAX_SAVED];
  int moved = 0;
  pthread_mutex_lock(&ol_graph_lock);
  for (int i = 0; i < count; i++) {
    ol_tensor *now = current->step->saved[i].tensor;
    if (now == current->saved[i]) continue;
    stale[moved++] = current->saved[i];
    current->saved[i] = ol_tensor_retain(now);
  }
  pthread_mutex_unlock(&ol_graph_lock);
  for (int i = 0; i < moved; i++) ol_tensor_release(stale[i]);
  return moved > 0;
}

static ol_status compute_gradient(visit *current, ol_tensor **gradient) {
  for (;;) {
    *gradient = NULL;
    OL_TRY(current->step->gradient(&current->state->request, gradient));
    if (!refresh_saved(current) || current->state->sum) return OL_OK;
    ol_tensor_release(*gradient);
  }
}

static bool is_broadcast_of(const ol_tensor *gradient, const ol_node *input) {
  const int surplus = gradient->ndim - input->ndim;
  for (int axis = 0; surplus >= 0 && axis < input->ndim; axis++)
    if (input->shape[axis] != 1 && input->shape[axis] != gradient->shape[surplus + axis])
      return false;
  return surplus >= 0;
}

static void replace(ol_tensor **held, ol_tensor *other) {
  ol_tensor_release(*held);
  *held = other;
}

// Gives `*gradient` the input's shape and dtype.
static ol_status fit(const char *name, const ol_node *input, ol_tensor **gradient) {
  const ol_tensor *given = *gradient;
  ol_tensor *fitted = NULL;
  OL_TRY(ol_check_operands(name, 1, &given));
  if (!ol_same_shape(given->ndim, given->shape, input->ndim, input->shape)) {
    if (!is_broadcast_of(given, input))
      return ol_fail(OL_ERROR_VALUE, "%s: a gradient of shape %s doesn't fit an input of shape %s",
                     name, ol_shape_text(given->ndim, given->shape).text,
                     ol_shape_text(input->ndim, input->shape).text);
    OL_TRY(ol_sum_to_shape(given, input->ndim, input->shape, &fitted));
    replace(gradient, fitted);
  }
  if ((*gradient)->dtype == input->dtype) return OL_OK;
  OL_TRY(ol_tensor_convert_unasked(*gradient, input->dtype, ol_cpu_place(),
                                   "backward: a gradient takes its input's dtype", &fitted));
  replace(gradient, fitted);
  return OL_OK;
}

// Leaves the sum in `*total`. The two may be exchanged, so that a private one takes the sum.
static ol_status add(ol_tensor **total, ol_tensor **term) {
  if (!*total || (!ol_is_private(*total) && ol_is_private(*term))) {
    ol_tensor *other = *total;
    *total = *term;
    *term = other;
  }
  if (!*term) return OL_OK;
  const ol_tensor *const terms[] = {*total, *term};
  if (ol_is_private(*total)) return ol_apply_into(&ol_untraced, OL_ADD, 2, terms, *total);
  ol_tensor *sum = NULL;
  OL_TRY(ol_apply(&ol_untraced, OL_ADD, 2, terms, &sum));
  replace(total, sum);
  return OL_OK;
}

static ol_status send_to_input(visit *current, int position) {
  ol_backward_state *state = current->state;
  ol_node *input = current->step->inputs[position];
  if (!input || ol_load_relaxed(&input->stopped)) return OL_OK;
  state->input = input;
  state->request.input = position;
  state->request.dtype = input->dtype;
  state->request.ndim = input->ndim;
  state->request.shape = input->shape;
  ol_tensor *gradient = NULL;
  ol_status status = compute_gradient(current, &gradient);
  if (status != OL_OK || state->sum) {
    replace(&state->sum, NULL);
    return status;
  }
  ol_reached *target = ol_frontier_reach(&state->frontier, input);
  if (!target) status = OL_ERROR_MEMORY;
  if (target && gradient) status = fit(current->step->name, input, &gradient);
  if (target && gradient && status == OL_OK) status = add(&target->gradient, &gradient);
  ol_tensor_release(gradient);
  return status;
}

static ol_status run_step(ol_backward_state *state, const ol_step *step,
                          const ol_tensor *gradient) {
  visit current = {state, step};
  state->request.gradient = gradient;
  state->request.saved = (const ol_tensor *const *)current.saved;
  state->request.parameters = step->parameters;
  refresh_saved(&current);
  ol_status status = OL_OK;
  for (int i = 0; status == OL_OK && i < step->input_count; i++)
    status = send_to_input(&current, i);
  for (int i = 0; i < step->saved_count; i++) ol_tensor_release(current.saved[i]);
  state->request.saved = NULL;
  return status;
}

typedef enum retention { KEEP_NOTHING, KEEP_VIEWS, KEEP_ALL } retention;

static ol_status visit_node(ol_backward_state *state, ol_reached *reached, retention kept) {
  ol_node *node = reached->node;
  if (!reached->gradient)
    OL_TRY(ol_tensor_create_zeros(ol_cpu_place(), node->dtype, node->ndim, node->shape,
                                  &reached->gradient));
  if (ol_node_is_leaf(node)) return ol_leaf_prepare(node, &reached->gradient);
  const bool keeps = kept == KEEP_ALL || (kept == KEEP_VIEWS && node->is_view);
  ol_step *step = keeps ? ol_node_retain_step(node) : ol_node_take_step(node);
  if (!step)
    return ol_fail(OL_ERROR_RUNTIME, "backward: an earlier backward has freed this graph. Compute "
                                     "it again, or give the earlier one retain_graph=True");
  const ol_status status = run_step(state, step, reached->gradient);
  ol_step_release(step);
  return status;
}

static ol_status make_seed(const ol_tensor *root, const ol_tensor *given, ol_tensor **seed) {
  if (given && !ol_same_shape(root->ndim, root->shape, given->ndim, given->shape))
    return ol_fail(OL_ERROR_VALUE, "backward: a gradient of shape %s doesn't fit shape %s",
                   ol_shape_text(given->ndim, given->shape).text,
                   ol_shape_text(root->ndim, root->shape).text);
  // A copy, since the seed may be a leaf's gradient, which backward adds to.
  if (given)
    return ol_tensor_convert_unasked(given, root->dtype, ol_cpu_place(),
                                     "backward: the seed must not change", seed);
  if (!root->ndim) return ol_scalar(root->dtype, 1, seed);
  ol_tensor *one = NULL;
  OL_TRY(ol_scalar(root->dtype, 1, &one));
  const ol_status status = ol_tensor_broadcast(one, root->ndim, root->shape, seed);
  ol_tensor_decref(one);
  return status;
}

// Adds to each leaf unless `status` is a failure, and releases the list.
static ol_status accumulate_all(ol_status status, ol_reached *leaves) {
  for (ol_reached *next = NULL; leaves; leaves = next) {
    next = leaves->next_leaf;
    if (status == OL_OK) status = ol_leaf_accumulate(leaves->node, &leaves->gradient);
    ol_reached_release(leaves);
  }
  return status;
}

ol_status ol_backward(const ol_tensor *root, const ol_tensor *seed, bool retain_graph) {
  if (!ol_needs_gradient(root))
    return ol_fail(OL_ERROR_RUNTIME,
                   "backward: nothing that this was computed from needs a gradient. Set "
                   "stop_gradient = False on a leaf first, and compute outside no_grad()");
  ol_backward_state state = {.request.context = &ol_untraced};
  ol_reached *reached = ol_frontier_reach(&state.frontier, ol_node_of(root));
  if (!reached) return OL_ERROR_MEMORY;
  ol_status status = make_seed(root, seed, &reached->gradient);
  ol_reached *leaves = NULL;
  for (retention kept = KEEP_NOTHING; (reached = ol_frontier_take_latest(&state.frontier));
       kept = KEEP_VIEWS) {
    if (status == OL_OK) status = visit_node(&state, reached, retain_graph ? KEEP_ALL : kept);
    if (ol_node_is_leaf(reached->node)) {
      reached->next_leaf = leaves;
      leaves = reached;
    } else {
      ol_reached_release(reached);
    }
  }
  return accumulate_all(status, leaves);
}
