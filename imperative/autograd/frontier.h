// The nodes that one backward has reached and not yet visited, each with its gradient so far.
// They are kept apart from the graph, so that any number of threads may run through it at once.
#pragma once

#include "imperative/autograd/node.h"
#include "memory/util/interval_tree.h"

typedef struct ol_reached {
  ol_interval position; // the node's order, as a range of length 1
  ol_node *node;        // owned, like the next
  ol_tensor *gradient;  // NULL for zero
  struct ol_reached *next_leaf;
} ol_reached;

// Zeroed, it is empty.
typedef struct ol_frontier {
  ol_interval *tree;
  ol_reached *latest; // NULL, or later than all in the tree; most nodes never enter that
} ol_frontier;

// A request to a gradient function, and where its answer goes.
typedef struct ol_backward_state {
  ol_gradient_request request;
  ol_frontier frontier;
  ol_node *input;
  ol_tensor *sum; // owned; the gradient so far, if the function asked for it; or NULL
} ol_backward_state;

// The node's entry, which is added if need be. NULL if memory is exhausted.
ol_reached *ol_frontier_reach(ol_frontier *frontier, ol_node *node);

// Removes the node that was made last, which no other can add to any more. NULL if there is none.
ol_reached *ol_frontier_take_latest(ol_frontier *frontier);

void ol_reached_release(ol_reached *reached);
