// One block of a chunk as plain elements, and the set of those that are missing.
#pragma once

#include "imperative/engine/columns.h"

typedef struct ol_column_block {
  const ol_column *column;
  const ol_chunk *chunk;
  int64_t first, count; // within the chunk; at most OL_CHECK_BLOCK
  int64_t *codes;       // room for as many
  ol_block_set missing;
  int64_t bad_codes;    // outside the dictionary; they count as missing too
  int64_t bad_decimals; // that were to become integers, and aren't whole or don't fit
} ol_column_block;

// Adds to `missing`, and fills `codes` if there is a dictionary. Returns false only if no
// element is missing.
bool ol_find_missing(ol_column_block *block);

// Afterwards: the elements, which are either where they lie or in `room`, and their stride. NULL if
// there are none to read, since all are missing.
const char *ol_decode_block(ol_column_block *block, char *room, int64_t *stride);
