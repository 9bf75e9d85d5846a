// One block of a chunk as plain elements, and the set of those that are missing.
#pragma once

#include "imperative/engine/columns.h"
#include "imperative/engine/missing.h"

typedef struct ol_column_block {
  const ol_column *column;
  const ol_chunk *chunk;
  int64_t first, count; // within the chunk; at most OL_MISSING_BLOCK
  int64_t *codes;       // room for as many
  ol_block_set missing;
  int64_t bad_codes; // outside the dictionary; they count as missing too
} ol_column_block;

// Adds to `missing`, and fills `codes` if there is a dictionary.
void ol_find_missing(ol_column_block *block);

// Afterwards: the elements, which are either where they lie or in `room`, and their stride. NULL if
// there are none to read, since all are missing.
const char *ol_decode_block(const ol_column_block *block, char *room, int64_t *stride);
