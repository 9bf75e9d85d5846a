// The segments that this process has mapped, and its holds on their blocks.
// Calls need the shared source's lock.
#ifndef OL_MEMORY_SHARED_SEGMENTS_H
#define OL_MEMORY_SHARED_SEGMENTS_H

#include "memory/shared/store.h"
#include "memory/util/list.h"

typedef struct ol_segment {
  ol_link link; // in `bin`
  ol_list *bin; // its size class; NULL unless this process owns the segment
  ol_store *store;
  uint32_t index;
  uint64_t offset;
  char *data;
  size_t size, block_size;
  uint64_t all, held;      // a bit for each block
  uint64_t idle, pristine; // for its owner: known to be free; never handed out
  int unused_rounds;       // of the purge thread
  struct ol_segment *next, **link_here;
  uint32_t uses[]; // of each block, by this process
} ol_segment;

// Every mapped segment, linked through `next`.
extern ol_segment *ol_segments;

// Maps the segment unless it is mapped already. It must not be removed meanwhile.
OL_CHECKED ol_status ol_segment_map(ol_store *store, uint32_t index, ol_segment **segment);

// For a segment of which this process holds no block.
void ol_segment_unmap(ol_segment *segment);

// The segment whose block at `address` this process holds, or NULL.
ol_segment *ol_segment_holding(const void *address);

static inline uint32_t ol_segment_block_at(const ol_segment *segment, const void *address) {
  return (uint32_t)((size_t)((const char *)address - segment->data) / segment->block_size);
}

// Counted. The first hold of a block and the end of the last are made known to other processes.
void ol_segment_hold(ol_segment *segment, uint32_t block);
void ol_segment_release(ol_segment *segment, uint32_t block);

// Before a fork: the child holds whatever this process does, from its first instant.
void ol_segment_hold_for_child(const ol_segment *segment);

#endif
