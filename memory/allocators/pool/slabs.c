// Slabs: spans cut into at most 64 small blocks of one class, with a bit for each free one.
#include "memory/allocators/pool/pool.h"

enum { SLAB_TARGET = 64 << 10, FEWEST_BLOCKS = 4 };

// A power of two, which makes every slab whole grains.
static size_t blocks_per_slab(size_t block_size) {
  size_t count = OL_WORD_BITS;
  while (count > FEWEST_BLOCKS && count * block_size > SLAB_TARGET) count /= 2;
  return count;
}

static ol_status add_slab(ol_pool *pool, size_t size_class, const ol_request *request) {
  const size_t block_size = ol_class_size(size_class), count = blocks_per_slab(block_size);
  ol_span *slab = NULL;
  OL_TRY(ol_pool_allocate_span(pool, OL_TIER_SMALL, count * block_size, request, &slab, NULL));
  slab->free_mask = slab->empty_mask = UINT64_MAX >> (OL_WORD_BITS - count);
  ol_list_push(&pool->slabs[size_class], &slab->link);
  return OL_OK;
}

ol_status ol_slabs_allocate(ol_pool *pool, size_t size_class, const ol_request *request,
                            ol_small_block *blocks, size_t *count) {
  ol_list *slabs = &pool->slabs[size_class];
  if (!slabs->first) OL_TRY(add_slab(pool, size_class, request));
  const size_t block_size = ol_class_size(size_class);
  size_t taken = 0;
  while (taken < *count && slabs->first) {
    ol_span *slab = (ol_span *)slabs->first;
    uint64_t free_mask = slab->free_mask;
    for (; free_mask && taken < *count; free_mask &= free_mask - 1) {
      char *data = slab->data + (size_t)__builtin_ctzll(free_mask) * block_size;
      blocks[taken++] = (ol_small_block){data, (char *)slab + 1 + size_class};
    }
    slab->free_mask = free_mask;
    if (!free_mask) ol_list_remove(slabs, &slab->link);
  }
  *count = taken;
  return OL_OK;
}

void ol_slabs_free(ol_pool *pool, size_t size_class, const ol_small_block *blocks, size_t count) {
  const uint32_t block_size = (uint32_t)ol_class_size(size_class);
  ol_list *slabs = &pool->slabs[size_class];
  for (size_t i = 0; i < count; i++) {
    ol_span *slab = ol_token_span(blocks[i].token);
    if (!slab->free_mask) ol_list_push(slabs, &slab->link);
    slab->free_mask |= UINT64_C(1) << (uint32_t)((char *)blocks[i].data - slab->data) / block_size;
    if (slab->free_mask != slab->empty_mask) continue;
    ol_list_remove(slabs, &slab->link);
    ol_heap_free(&pool->heap, slab);
  }
}
