// Turns a list of source offsets into the vector shuffles that gather them.
#pragma once

#include "imperative/engine/loops/moves.h"

// Writes the masks that put `count` elements of `size` bytes next to each other, and returns how
// many. Returns 0 if that takes more than `limit`. Each mask loads from a byte that is wanted.
int64_t ol_plan_shuffle_masks(const int64_t *offsets, int64_t count, int64_t size, int vector_bytes,
                              ol_shuffle_mask *masks, int64_t limit);
