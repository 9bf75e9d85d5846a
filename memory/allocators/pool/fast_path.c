// A place's limit, statistics and pool in one step, for requests that the thread's cache serves.
// Anything else takes the chain's ordinary path.
#include "memory/allocators/counting.h"
#include "memory/allocators/pool/thread_cache.h"

#include <string.h>

static __attribute__((noinline)) ol_status clear(const ol_block *block) {
  memset(block->data, 0, block->size);
  return OL_OK;
}

static ol_status allocate(ol_allocator *self, const ol_request *request, ol_block *block) {
  const ol_account *account = ((ol_counting *)self)->account;
  const ol_pool *pool = (ol_pool *)((ol_decorator *)self)->beneath;
  const size_t size = request->size, size_class = ol_class_of(pool, request);
  ol_counter_shard *counter = ol_sharded_counter_find_room(&account->in_use, (int64_t)size);
  ol_small_block small;
  if (OL_UNLIKELY(size_class >= OL_CLASS_COUNT || !counter || ol_load_relaxed(&ol_observing) ||
                  ol_load_relaxed(&account->limit) != OL_NO_LIMIT ||
                  !ol_cache_pop(pool, size_class, &small)))
    return ol_limit_allocate(self, request, block);
  ol_counter_shard_add(counter, (int64_t)size);
  *block = (ol_block){small.data, size, small.token};
  return request->zeroed ? clear(block) : OL_OK;
}

static void free_block(ol_allocator *self, const ol_block *block) {
  const ol_account *account = ((ol_counting *)self)->account;
  const ol_pool *pool = (ol_pool *)((ol_decorator *)self)->beneath;
  ol_counter_shard *counter = (ol_counter_shard *)ol_shard_find(&account->in_use.shards);
  if (OL_LIKELY(counter && !ol_load_relaxed(&ol_observing) && ol_cache_push(pool, block)))
    ol_counter_shard_add(counter, -(int64_t)block->size);
  else
    ol_counting_free(self, block);
}

ol_counting ol_fast_path_of(ol_account *account, ol_allocator *pool) {
  static const ol_allocator_ops ops = {.name = "limit and pool",
                                       .allocate = allocate,
                                       .free = free_block,
                                       .trim = ol_decorator_trim};
  const ol_pool *inside = (ol_pool *)pool;
  ol_counting top = ol_limit_of(account, pool);
  if (!inside->poisons && inside->options.memory != OL_MEMORY_DEVICE)
    top.decorator.allocator.ops = &ops;
  return top;
}
