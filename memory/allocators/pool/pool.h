// The inside of the pool, shared by its files:
//   pool.c          the interface
//   thread_cache.h  each thread's cache of freed blocks
//   slabs.c         spans cut into small blocks of one size
//   spans.c         when to grow and when to release memory
//   heap.c          best fit, splitting and merging
#pragma once

#include "memory/allocators/decorator.h"
#include "memory/allocators/pool/heap.h"
#include "memory/allocators/pool/purge_thread.h"
#include "memory/allocators/shards.h"

// The blocks that threads cache come in size classes: multiples of 64 bytes, and four to each
// doubling. The smaller classes are cut from slabs, and the others are whole spans.
enum {
  OL_CLASS_UNIT = 64,
  OL_CLASS_PRECISION = 2,
  OL_SLAB_CLASSES = 32, // up to 32 KiB
  OL_CLASS_COUNT = 44,
};

// A block's token is the address of its span's descriptor, plus 1 and its class if it has one.
typedef struct ol_small_block {
  void *data;
  void *token;
} ol_small_block;

typedef struct ol_pool {
  ol_decorator decorator;
  ol_pool_options options;
  size_t chunk_alignment; // a request for more gets a chunk of its own
  bool poisons;
  ol_purge_task sweep;
  ol_shards caches; // its lock covers all that follows
  size_t ceiling;   // the pool keeps no cached memory that would take it above this
  size_t peak_in_use, least_cached, most_cached; // since the last sweep
  size_t shed;     // released for the allowance's sake since the last sweep, and not missed yet
  size_t regained; // released like that, and then needed again
  size_t cache_capacity;          // the most that the threads' caches can be holding
  size_t reported;                // to `on_reserve`
  ol_list slabs[OL_SLAB_CLASSES]; // those with a free block
  ol_heap heap;
} ol_pool;

// The bytes that `pool`, which came from ol_pool_create, tries to stay within. Any thread.
void ol_pool_set_ceiling(ol_allocator *pool, size_t bytes);

// Unlocks, and releases the memory that the pool should no longer hold.
void ol_pool_unlock(ol_pool *pool);

// The rest is called under the lock.

// `size` is a multiple of the grain, and `stale` may be NULL. May unlock meanwhile.
OL_CHECKED ol_status ol_pool_allocate_span(ol_pool *pool, ol_tier tier, size_t size,
                                           const ol_request *request, ol_span **span,
                                           ol_range *stale);

// Allocates between 1 and `*count` blocks, and sets `*count`. May unlock meanwhile.
OL_CHECKED ol_status ol_slabs_allocate(ol_pool *pool, size_t size_class, const ol_request *request,
                                       ol_small_block *blocks, size_t *count);

void ol_slabs_free(ol_pool *pool, size_t size_class, const ol_small_block *blocks, size_t count);

// Flushes every thread's cache into the slabs and the heap.
void ol_pool_flush_caches(ol_pool *pool);

// The purge thread's task. Takes the lock itself.
void ol_pool_sweep(ol_purge_task *task, bool is_last);

static inline size_t ol_class_size(size_t size_class) {
  const size_t steps = 1 << OL_CLASS_PRECISION;
  if (size_class < steps) return (size_class + 1) * OL_CLASS_UNIT;
  return (steps + size_class % steps + 1) * OL_CLASS_UNIT << (size_class / steps - 1);
}

static inline size_t ol_token_tag(const void *token) {
  return (uintptr_t)token % OL_SPAN_ALIGNMENT;
}

static inline ol_span *ol_token_span(void *token) {
  return (ol_span *)((char *)token - ol_token_tag(token));
}
