// The table of conversion loops, which is built for each instruction set.
#pragma once

#include "imperative/engine/isa.h"
#include "imperative/tensor/dtype.h"

#include <stdint.h>

// Converts adjacent elements. Neither side need be aligned, and they don't overlap.
typedef void ol_cast_loop(char *restrict to, const char *restrict from, int64_t count);

typedef struct ol_casts {
  // By source, then destination. NULL where the bytes stay as they are or the way leads through
  // another dtype.
  ol_cast_loop *direct[OL_DTYPE_COUNT][OL_DTYPE_COUNT];
  ol_cast_loop *swap[OL_DTYPE_COUNT];         // into the other byte order
  ol_cast_loop *to_odd_float[OL_DTYPE_COUNT]; // ol_odd_float, for dtypes that float32 can't hold
  ol_cast_loop *drop_payloads;                // makes each float32 NaN the plain one of its sign
} ol_casts;

OL_DECLARE_LEVELS(const ol_casts, ol_casts);
