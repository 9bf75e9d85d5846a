// The segments that this process has mapped, and its holds on their blocks.
// Calls need the shared source's lock.
#pragma once

#include "memory/shared/store.h"
#include "memory/util/interval_tree.h"
#include "memory/util/list.h"

// The segments of one size class that this process owns, or did until another member took them.
typedef struct ol_bin {
  ol_list segments;
  size_t block_count;
} ol_bin;

typedef struct ol_segment {
  ol_link link; // in `bin`
  ol_bin *bin;  // NULL if this process has never owned the segment
  ol_interval addresses;
  ol_store *store;
  ol_ownership ownership; // its index is always valid
  uint64_t serial;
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

// Takes the segment out of its bin, and puts it at the front of `bin` unless that is NULL.
void ol_segment_move(ol_segment *segment, ol_bin *bin);

static inline bool ol_segment_is_owned(const ol_segment *segment) {
  return segment->bin && ol_store_owns(segment->store, segment->ownership);
}

// False once its owner has removed it from the store.
bool ol_segment_exists(const ol_segment *segment);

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
