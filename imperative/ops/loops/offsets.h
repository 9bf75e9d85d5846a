// The loop that turns indices into byte offsets, which is built for each instruction set.
#pragma once

#include "imperative/engine/isa.h"

#include <stdbool.h>
#include <stdint.h>

// Unsigned, since the strides of an empty tensor may overflow.
typedef struct ol_indexed_axis {
  uint64_t length, stride;
  uint64_t wrap; // is added to a negative index
} ol_indexed_axis;

typedef struct ol_offsets {
  // Sets or adds to `count` offsets, from indices that lie `step` apart. Returns false if any is
  // out of bounds.
  bool (*follow)(uint64_t *offsets, bool adding, const int64_t *indices, int64_t step,
                 int64_t count, const ol_indexed_axis *axis);
} ol_offsets;

OL_DECLARE_LEVELS(const ol_offsets, ol_offsets);

static inline uint64_t ol_wrap_index(int64_t index, uint64_t wrap) {
  return (uint64_t)index + (index < 0 ? wrap : 0);
}
