// Blocks by address, for callers that are handed back only the address. Any thread.
#pragma once

#include <onloan/allocator.h>

typedef struct ol_owned_block {
  ol_block block;
  ol_allocator *allocator;
} ol_owned_block;

// False if memory is exhausted.
bool ol_block_table_add(const ol_owned_block *owned);

// False if the table has no block at `data`.
bool ol_block_table_find(const void *data, bool removes, ol_owned_block *owned);
