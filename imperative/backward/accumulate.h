// Adding to a leaf's gradient, from any number of threads.
#pragma once

#include "imperative/autograd/leaf.h"

// Does all of ol_leaf_accumulate that needs memory, and changes no leaf.
OL_CHECKED ol_status ol_leaf_prepare(ol_node *leaf, ol_tensor **gradient);

// Adds `*gradient`, which has the leaf's shape and dtype. It may be replaced, and stays the
// caller's to release.
OL_CHECKED ol_status ol_leaf_accumulate(ol_node *leaf, ol_tensor **gradient);
