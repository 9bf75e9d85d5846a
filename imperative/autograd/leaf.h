// The gradients of leaves.
#pragma once

#include "imperative/autograd/node.h"

// Whether the caller's reference is the only way to the memory, which the tensor fills in C order.
static inline bool ol_is_private(const ol_tensor *tensor) {
  const ol_allocation *allocation = tensor->allocation;
  return tensor->references == 1 && allocation->counts == OL_ONE_REFERENCE && !allocation->flags &&
         !tensor->readonly && !ol_node_of(tensor) && allocation->place.kind == OL_PLACE_CPU &&
         (size_t)ol_nbytes(tensor) == allocation->block.size && ol_tensor_is_contiguous(tensor);
}

// Replaces `*gradient` with a private copy, unless it is private already.
OL_CHECKED ol_status ol_make_private(ol_tensor **gradient);

// A new reference to the leaf's gradient. If it has none, stores `first` and returns NULL.
ol_tensor *ol_leaf_gradient(ol_node *leaf, ol_tensor *first);
