// Copies of values, for reading only.
#pragma once

#include "imperative/tensor/tensor.h"

static inline ol_reach ol_reach_of(const ol_tensor *value) {
  ol_reach reach;
  ol_measure_reach(ol_itemsize(value), value->ndim, value->shape, ol_strides(value), &reach);
  return reach;
}

// Copies the fewest bytes that hold the values. A layout without gaps is kept as it is, so a
// transposed, reversed or windowed value costs one straight copy.
OL_CHECKED ol_status ol_snapshot(const ol_tensor *value, const char *reason, ol_tensor **result);

// Whether the two have the same shape, dtype and bits. The caller has passed the gate.
bool ol_snapshot_matches(const ol_tensor *snapshot, const ol_tensor *value);
