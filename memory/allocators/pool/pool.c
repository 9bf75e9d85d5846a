// The pool's interface, and the traffic between it and the threads' caches.
#include "memory/allocators/poison.h"
#include "memory/allocators/pool/thread_cache.h"
#include "memory/os/pages.h"
#include "memory/os/thread.h"
#include "memory/os/wait.h"

#include <stdlib.h>
#include <string.h>

enum {
  LARGEST_MEDIUM_BLOCK = 1 << 20,
  STACK_BYTES = 64 << 10,
  SMALLEST_STACK = 3,
};

static void free_to_pool(ol_pool *pool, size_t size_class, const ol_small_block *blocks,
                         size_t count) {
  if (size_class < OL_SLAB_CLASSES) {
    ol_slabs_free(pool, size_class, blocks, count);
    return;
  }
  for (size_t i = 0; i < count; i++) ol_heap_free(&pool->heap, ol_token_span(blocks[i].token));
}

static void flush_cache(ol_shards *caches, ol_shard *shard) {
  ol_pool *pool = (ol_pool *)((char *)caches - offsetof(ol_pool, caches));
  ol_thread_cache *cache = (ol_thread_cache *)shard;
  for (size_t i = 0; i < OL_CLASS_COUNT; i++) {
    ol_block_stack *stack = &cache->stacks[i];
    free_to_pool(pool, i, stack->blocks, ol_load_relaxed(&stack->count));
    ol_store_relaxed(&stack->count, 0);
    pool->cache_capacity -= stack->capacity * ol_class_size(i);
    stack->capacity = 0;
  }
  ol_store_release(&cache->must_flush, false);
}

// Where the system has no such fence, the other threads flush their caches at their next call.
void ol_pool_flush_caches(ol_pool *pool) {
  ol_shard *own = ol_shard_find(&pool->caches);
  if (own) flush_cache(&pool->caches, own);
  if (pool->caches.count == (own ? 1 : 0)) return;
  for (ol_link *link = pool->caches.list.first; link; link = link->next)
    ((ol_thread_cache *)link)->must_flush = true;
  if (!ol_fence_all_threads()) return;
  for (ol_link *link = pool->caches.list.first; link; link = link->next) {
    for (int64_t start = 0; ol_load_acquire(&((ol_thread_cache *)link)->is_busy);)
      ol_back_off(&start);
    flush_cache(&pool->caches, (ol_shard *)link);
  }
}

// Under the lock. NULL if the thread can't have a cache.
static ol_block_stack *stack_for(ol_pool *pool, size_t size_class) {
  ol_thread_cache *cache = (ol_thread_cache *)ol_shard_obtain(&pool->caches, sizeof *cache);
  if (!cache) return NULL;
  if (ol_load_relaxed(&cache->must_flush)) flush_cache(&pool->caches, &cache->shard);
  ol_block_stack *stack = &cache->stacks[size_class];
  if (stack->capacity) return stack;
  const size_t size = ol_class_size(size_class);
  stack->capacity = (uint32_t)OL_MIN(OL_STACK_CAPACITY, SMALLEST_STACK + STACK_BYTES / size);
  pool->cache_capacity += stack->capacity * size;
  return stack;
}

static __attribute__((noinline)) void free_slow_path(ol_pool *pool, const ol_block *block) {
  const size_t tag = ol_token_tag(block->token);
  const ol_small_block small = {block->data, block->token};
  ol_shards_lock(&pool->caches);
  ol_block_stack *stack = tag ? stack_for(pool, tag - 1) : NULL;
  if (!tag) {
    ol_heap_free(&pool->heap, block->token);
  } else if (!stack) {
    free_to_pool(pool, tag - 1, &small, 1);
  } else if (!ol_stack_push(stack, small)) {
    // Flushes the older half, since the newer is more likely to be in the processor's cache.
    const uint32_t released = stack->capacity / 2, kept = stack->capacity - released;
    free_to_pool(pool, tag - 1, stack->blocks, released);
    memmove(stack->blocks, stack->blocks + released, kept * sizeof small);
    ol_store_relaxed(&stack->count, kept);
    ol_stack_push(stack, small);
  }
  ol_pool_unlock(pool);
}

static void free_block(ol_allocator *self, const ol_block *block) {
  ol_pool *pool = (ol_pool *)self;
  if (OL_UNLIKELY(!ol_cache_push(pool, block))) free_slow_path(pool, block);
}

// Clears the stale part of a block that is about to be returned. On failure, frees the block.
static __attribute__((noinline)) ol_status clear(ol_pool *pool, const ol_request *request,
                                                 const ol_block *block, ol_range stale) {
  if (stale.offset >= block->size || !stale.size) return OL_OK;
  char *data = (char *)block->data + stale.offset;
  const size_t size = OL_MIN(stale.size, block->size - stale.offset);
  if (pool->options.memory == OL_MEMORY_DEVICE) {
    const ol_status status =
        ol_allocator_zero(pool->decorator.beneath, data, size, request->stream);
    if (status != OL_OK) free_slow_path(pool, block);
    return status;
  }
  if (OL_UNLIKELY(pool->poisons)) ol_unpoison(data, size, false);
  // The last owner may never have touched these pages, and the next one may not either.
  const size_t before = -(uintptr_t)data % OL_HUGE_PAGE;
  const bool discards = pool->heap.is_pageable && size >= before + OL_HUGE_PAGE;
  if (!discards) return memset(data, 0, size), OL_OK;
  const size_t huge = (size - before) / OL_HUGE_PAGE * OL_HUGE_PAGE;
  memset(data, 0, before);
  memset(data + before + huge, 0, size - before - huge);
  ol_pages_discard(data + before, huge);
  if (OL_LIKELY(ol_pages_commit(data + before, huge))) return OL_OK;
  if (pool->poisons) ol_poison(data, size);
  ol_shards_lock(&pool->caches);
  ol_heap_free_and_discard(&pool->heap, ol_token_span(block->token));
  ol_pool_unlock(pool);
  return ol_fail(OL_ERROR_MEMORY, "the system can't provide %zu bytes", size);
}

static inline ol_status finish_block(ol_pool *pool, const ol_request *request, ol_small_block small,
                                     ol_block *block) {
  *block = (ol_block){small.data, request->size, small.token};
  return request->zeroed ? clear(pool, request, block, (ol_range){0, request->size}) : OL_OK;
}

static __attribute__((noinline)) ol_status refill(ol_pool *pool, const ol_request *request,
                                                  ol_block *block, size_t size_class) {
  ol_small_block blocks[OL_STACK_CAPACITY];
  ol_shards_lock(&pool->caches);
  ol_block_stack *stack = stack_for(pool, size_class);
  size_t count = stack ? stack->capacity / 2 + 1 : 1;
  const ol_status status = ol_slabs_allocate(pool, size_class, request, blocks, &count);
  if (status == OL_OK) {
    // In reverse, so that blocks leave in the order of their addresses.
    while (count > 1 && ol_stack_push(stack, blocks[count - 1])) count--;
    ol_slabs_free(pool, size_class, blocks + 1, count - 1);
  }
  ol_pool_unlock(pool);
  return status == OL_OK ? finish_block(pool, request, blocks[0], block) : status;
}

// `tag` is 0, or 1 more than the class that the span is to have.
static __attribute__((noinline)) ol_status allocate_span(ol_pool *pool, const ol_request *request,
                                                         ol_block *block, size_t tag) {
  OL_TRY(ol_request_check(request));
  const size_t size =
      tag ? ol_class_size(tag - 1) : ol_round_up(OL_MAX(request->size, 1), OL_SPAN_GRAIN);
  const ol_tier tier = size > LARGEST_MEDIUM_BLOCK ? OL_TIER_LARGE : OL_TIER_MEDIUM;
  ol_span *span = NULL;
  ol_range stale = {0};
  ol_shards_lock(&pool->caches);
  const ol_status status =
      ol_pool_allocate_span(pool, tier, size, request, &span, request->zeroed ? &stale : NULL);
  ol_pool_unlock(pool);
  if (status != OL_OK) return status;
  *block = (ol_block){span->data, request->size, (char *)span + tag};
  return stale.size ? clear(pool, request, block, stale) : OL_OK;
}

static ol_status allocate(ol_allocator *self, const ol_request *request, ol_block *block) {
  ol_pool *pool = (ol_pool *)self;
  const size_t size_class = ol_class_of(pool, request);
  if (OL_UNLIKELY(size_class >= OL_CLASS_COUNT)) return allocate_span(pool, request, block, 0);
  ol_small_block small;
  if (OL_LIKELY(ol_cache_pop(pool, size_class, &small)))
    return finish_block(pool, request, small, block);
  if (size_class < OL_SLAB_CLASSES) return refill(pool, request, block, size_class);
  return allocate_span(pool, request, block, size_class + 1);
}

static ol_status allocate_unpoisoned(ol_allocator *self, const ol_request *request,
                                     ol_block *block) {
  OL_TRY(allocate(self, request, block));
  ol_unpoison(block->data, block->size, request->zeroed);
  return OL_OK;
}

static void free_poisoned(ol_allocator *self, const ol_block *block) {
  ol_poison(block->data, block->size);
  free_block(self, block);
}

static void release_all(ol_pool *pool) {
  ol_shards_lock(&pool->caches);
  ol_pool_flush_caches(pool);
  ol_heap_purge(&pool->heap, SIZE_MAX);
  ol_heap_clear_free_list(&pool->heap);
  pool->peak_in_use = pool->shed = pool->regained = 0;
  ol_pool_unlock(pool);
  if (!OL_PAGES_NEED_COMMIT) return;
  // Once the other chunks are gone, there may be room to return one that was postponed.
  ol_shards_lock(&pool->caches);
  ol_pool_unlock(pool);
}

static void trim(ol_allocator *self) {
  ol_purge_task_cancel(&((ol_pool *)self)->sweep);
  release_all((ol_pool *)self);
  ol_decorator_trim(self);
}

static void destroy(ol_allocator *self) {
  ol_pool *pool = (ol_pool *)self;
  ol_purge_task_cancel(&pool->sweep);
  ol_shards_merge_all(&pool->caches);
  release_all(pool);
  ol_shards_destroy(&pool->caches);
  free(pool);
}

static const ol_allocator_ops plain_ops = {"pool", allocate, free_block,
                                           trim,   destroy,  ol_decorator_zero};
static const ol_allocator_ops poisoning_ops = {"pool",  allocate_unpoisoned, free_poisoned, trim,
                                               destroy, ol_decorator_zero};

ol_status ol_pool_create(ol_allocator *beneath, const ol_pool_options *options,
                         ol_allocator **created) {
  ol_pool_options chosen = options ? *options : (ol_pool_options){0};
  if (chosen.alignment > OL_SPAN_GRAIN || (chosen.alignment & (chosen.alignment - 1)) != 0)
    return ol_fail(OL_ERROR_VALUE, "a pool's alignment must be a power of two up to %d, not %zu",
                   OL_SPAN_GRAIN, chosen.alignment);
  chosen.alignment = OL_MAX(chosen.alignment, OL_CLASS_UNIT);
  OL_TRY(ol_purge_read_period());
  const bool poisons = chosen.memory != OL_MEMORY_DEVICE && ol_poison_is_watched();
  OL_TRY(ol_decorator_create(poisons ? &poisoning_ops : &plain_ops, beneath, sizeof(ol_pool),
                             created));
  ol_pool *pool = (ol_pool *)*created;
  pool->options = chosen;
  pool->heap.is_pageable = chosen.memory == OL_MEMORY_PAGEABLE;
  pool->chunk_alignment = pool->heap.is_pageable ? OL_SPAN_GRAIN : chosen.alignment;
  pool->poisons = poisons;
  pool->sweep.run = ol_pool_sweep;
  pool->ceiling = OL_NO_LIMIT;
  ol_shards_init(&pool->caches, flush_cache);
  return OL_OK;
}
