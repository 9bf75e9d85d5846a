// The table of loops that mark and fill elements, built for each instruction set.
// A set of elements is a bit for each, in 64-bit words; bits past the count are 0.
#pragma once

#include "imperative/engine/loops/moves.h"

// An integer lies in the range if adding `bias` leaves none of the bits in `excess` set.
typedef struct ol_range {
  uint64_t bias, excess;
} ol_range;

// Adds to `set` those of the adjacent elements that pass a test. They needn't be aligned. Returns
// false only if none does.
typedef bool ol_mark_loop(uint64_t *set, const char *from, int64_t count, ol_range range);

// Stores `item` over the elements in `set`, and returns how many there are. `item` may be NULL.
typedef int64_t ol_fill_loop(char *to, int64_t stride, const uint64_t *set, int64_t count,
                             const void *item);

typedef struct ol_mark_loops {
  void (*nonzero_bytes)(uint64_t *set, const char *from, int64_t count);
  ol_mark_loop *nan_float32, *nan_float64, *nan_complex64;
  ol_mark_loop *inexact_int64, *inexact_uint64; // integers that float64 would round
  ol_mark_loop *out_of_range[OL_SIZE_CLASSES];
  ol_fill_loop *fill[OL_SIZE_CLASSES];
} ol_mark_loops;

OL_DECLARE_LEVELS(const ol_mark_loops, ol_mark_loops);
