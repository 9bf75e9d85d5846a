// The nodes that one backward has reached and not yet visited, each with its gradient so far.
// They are kept apart from the graph, so that any number of threads may run through it at once.
#ifndef OL_IMPERATIVE_AUTOGRAD_FRONTIER_H
#define OL_IMPERATIVE_AUTOGRAD_FRONTIER_H

#include "imperative/autograd/node.h"

typedef struct ol_reached {
  ol_node *node;       // owned, like the next
  ol_tensor *gradient; // NULL for zero
  int64_t order;
  struct ol_reached *earlier, *later;
} ol_reached;

// Zeroed, it is empty.
typedef struct ol_frontier {
  ol_reached *top;
} ol_frontier;

// The node's entry, which is added if need be. NULL if memory is exhausted.
ol_reached *ol_frontier_reach(ol_frontier *frontier, ol_node *node);

// Removes the node that was made last, which no other can add to any more. NULL if there is none.
ol_reached *ol_frontier_take_latest(ol_frontier *frontier);

void ol_reached_release(ol_reached *reached);

#endif
