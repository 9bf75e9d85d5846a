// The table of loops that interleave a few columns, built for each instruction set.
#pragma once

#include "imperative/engine/loops/moves.h"

// Element c of row r, at `to + r * to_pitch`, comes from element r of the adjacent ones at
// `from + c * from_pitch`.
typedef void ol_interleave_loop(char *to, int64_t to_pitch, const char *from, int64_t from_pitch,
                                int64_t columns, int64_t rows);

typedef struct ol_column_loops {
  ol_interleave_loop *interleave[OL_SIZE_CLASSES];
} ol_column_loops;

OL_DECLARE_LEVELS(const ol_column_loops, ol_column_loops);
