// The table of loops that find and fill missing elements, built for each instruction set.
// A set of elements is a bit for each, in 64-bit words; bits past the count are 0.
#pragma once

#include "imperative/engine/loops/moves.h"

// Adds to `set` those of the adjacent elements that pass a test. They needn't be aligned. Returns
// false only if none does.
typedef bool ol_mark_loop(uint64_t *set, const char *from, int64_t count);

// Stores `item` over the elements in `set`, and returns how many there are. `item` may be NULL.
typedef int64_t ol_fill_loop(char *to, int64_t stride, const uint64_t *set, int64_t count,
                             const void *item);

typedef struct ol_missing_loops {
  ol_mark_loop *nonzero_bytes, *nan_float32, *nan_float64;
  ol_mark_loop *inexact_int64, *inexact_uint64; // integers that float64 would round
  ol_fill_loop *fill[OL_SIZE_CLASSES];
} ol_missing_loops;

OL_DECLARE_LEVELS(const ol_missing_loops, ol_missing_loops);
