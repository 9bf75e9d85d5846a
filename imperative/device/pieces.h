// Cuts a copy into boxes that each fit a buffer, in the order of the first layout's memory.
#pragma once

#include "imperative/engine/iterator.h"

// Points to the two layouts, which must outlive it.
typedef struct ol_pieces {
  int64_t count;
  const ol_strided *layouts[2];
  ol_dtype dtype; // in the buffer
  ol_iterator whole;
  int axis;               // a piece has all of each axis inside this one
  int64_t step, per_axis; // how much of this one it has, and how many pieces that makes
} ol_pieces;

// Points into itself, so it can't be copied.
typedef struct ol_piece {
  ol_strided parts[2]; // of the two layouts
  ol_strided packed;   // in the buffer, without gaps
  int64_t shape[OL_MAX_RANK], strides[3][OL_MAX_RANK];
} ol_piece;

// For layouts of one shape that isn't empty. `capacity` is the buffer's, in bytes.
void ol_pieces_init(ol_pieces *pieces, const ol_strided *first, const ol_strided *second,
                    ol_dtype dtype, int64_t capacity);

void ol_piece_init(ol_piece *piece, const ol_pieces *pieces, int64_t index, char *buffer);
