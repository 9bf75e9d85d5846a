// The cache of freed blocks that each thread keeps in front of a pool, and its fast paths.
#pragma once

#include "memory/allocators/pool/pool.h"

enum { OL_STACK_CAPACITY = 48 };

typedef struct ol_block_stack {
  _Atomic uint32_t count; // atomic to order it after the block's store, for a fork's sake
  uint32_t capacity;      // 0 until the stack is first used
  _Alignas(16) ol_small_block blocks[OL_STACK_CAPACITY];
} ol_block_stack;

// Its thread uses it either under the pool's lock or between entering and leaving. That costs no
// fence, because the rare thread that flushes it issues one on all threads.
typedef struct ol_thread_cache {
  ol_shard shard;
  _Atomic uint32_t is_busy, must_flush; // words, since a load next to a byte's store stalls
  ol_block_stack stacks[OL_CLASS_COUNT];
} ol_thread_cache;

static inline bool ol_cache_enter(ol_thread_cache *cache) {
  ol_store_relaxed(&cache->is_busy, true);
  atomic_signal_fence(memory_order_seq_cst);
  return !ol_load_acquire(&cache->must_flush);
}

static inline void ol_cache_leave(ol_thread_cache *cache) {
  ol_store_release(&cache->is_busy, false);
}

static inline bool ol_stack_push(ol_block_stack *stack, ol_small_block block) {
  const uint32_t count = ol_load_relaxed(&stack->count);
  if (OL_UNLIKELY(count == stack->capacity)) return false;
  stack->blocks[count] = block;
  ol_store_release(&stack->count, count + 1);
  return true;
}

static inline bool ol_stack_pop(ol_block_stack *stack, ol_small_block *block) {
  const uint32_t count = ol_load_relaxed(&stack->count);
  if (OL_UNLIKELY(!count)) return false;
  *block = stack->blocks[count - 1];
  ol_store_relaxed(&stack->count, count - 1);
  return true;
}

// OL_CLASS_COUNT or more if the request has no class.
static inline size_t ol_class_of(const ol_pool *pool, const ol_request *request) {
  if (OL_UNLIKELY(request->alignment > pool->chunk_alignment)) return OL_CLASS_COUNT;
  // A size that is a multiple of the alignment gets a class that is one too.
  const size_t last_byte = (request->size - (request->size != 0)) | (request->alignment - 1) |
                           (pool->options.alignment - 1);
  return ol_log_scale(last_byte / OL_CLASS_UNIT, OL_CLASS_PRECISION);
}

// These two take no lock, and return false if the slow path is needed.

static inline bool ol_cache_pop(const ol_pool *pool, size_t size_class, ol_small_block *small) {
  ol_thread_cache *cache = (ol_thread_cache *)ol_shard_find(&pool->caches);
  if (OL_UNLIKELY(!cache)) return false;
  const bool was_cached =
      OL_LIKELY(ol_cache_enter(cache)) && ol_stack_pop(&cache->stacks[size_class], small);
  ol_cache_leave(cache);
  return was_cached;
}

static inline bool ol_cache_push(const ol_pool *pool, const ol_block *block) {
  const size_t tag = ol_token_tag(block->token);
  const ol_small_block small = {block->data, block->token};
  ol_thread_cache *cache = (ol_thread_cache *)ol_shard_find(&pool->caches);
  if (OL_UNLIKELY(!tag || !cache)) return false;
  const bool is_cached =
      OL_LIKELY(ol_cache_enter(cache)) && ol_stack_push(&cache->stacks[tag - 1], small);
  ol_cache_leave(cache);
  return is_cached;
}
