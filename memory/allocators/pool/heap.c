#include "memory/allocators/pool/heap.h"

#include "memory/allocators/decorator.h"
#include "memory/os/pages.h"
#include "memory/util/assertions.h"

#include <stdlib.h>

enum { MAX_FREE_LIST_LENGTH = 256, MAX_PROBES = 8 };

static ol_span *create_descriptor(ol_heap *heap) {
  ol_span *span = heap->free_list;
  if (!span) return ol_aligned_alloc(_Alignof(ol_span), sizeof *span);
  heap->free_list = span->right;
  heap->free_list_length--;
  return span;
}

static void free_descriptor(ol_heap *heap, ol_span *span) {
  if (heap->free_list_length == MAX_FREE_LIST_LENGTH) {
    ol_aligned_free(span);
    return;
  }
  span->right = heap->free_list;
  heap->free_list = span;
  heap->free_list_length++;
}

void ol_heap_clear_free_list(ol_heap *heap) {
  while (heap->free_list) ol_aligned_free(create_descriptor(heap));
}

static size_t bin_of(size_t size) { return ol_log_scale(size / OL_SPAN_GRAIN, OL_BIN_PRECISION); }

static bool is_whole_chunk(const ol_span *span) { return !span->left && !span->right; }

static size_t first_grain(const ol_span *span) {
  return (size_t)(span->data - (char *)span->chunk->block.data) / OL_SPAN_GRAIN;
}

// Puts a free span in its bin and purge queue. `queue` may be NULL to let its size choose.
static void link_span(ol_heap *heap, ol_span *span, ol_list *queue) {
  assert(span->size && span->size % OL_SPAN_GRAIN == 0);
  ol_bins *bins = &heap->tiers[span->chunk->tier];
  const size_t bin = bin_of(span->size);
  ol_list_push(&bins->lists[bin], &span->link);
  bins->occupied[bin / OL_WORD_BITS] |= UINT64_C(1) << bin % OL_WORD_BITS;
  span->is_free = true;
  if (!heap->is_pageable) span->cached = is_whole_chunk(span) ? span->size : 0;
  if (!queue) queue = span->size >= (size_t)2 * OL_HUGE_PAGE ? &heap->wide : &heap->narrow;
  span->queue = span->cached || is_whole_chunk(span) ? queue : NULL;
  if (span->queue) ol_list_push(queue, &span->age);
  heap->cached += span->cached;
}

static void unlink_span(ol_heap *heap, ol_span *span) {
  assert(span->is_free && span->cached <= span->size && span->cached <= heap->cached);
  ol_bins *bins = &heap->tiers[span->chunk->tier];
  const size_t bin = bin_of(span->size);
  ol_list_remove(&bins->lists[bin], &span->link);
  if (!bins->lists[bin].first)
    bins->occupied[bin / OL_WORD_BITS] &= ~(UINT64_C(1) << bin % OL_WORD_BITS);
  span->is_free = false;
  if (span->queue) ol_list_remove(span->queue, &span->age);
  heap->cached -= span->cached;
}

static ol_span *first_span_from(const ol_bins *bins, size_t bin) {
  bin = ol_bits_first(bins->occupied, bin, OL_BIN_COUNT);
  return bin < OL_BIN_COUNT ? (ol_span *)bins->lists[bin].first : NULL;
}

// A bin's sizes differ by 3% at most, so the first span that fits is as good as the best.
static ol_span *best_fit(const ol_bins *bins, size_t size) {
  const size_t bin = bin_of(size);
  ol_link *link = bins->lists[bin].first;
  for (int probe = 0; link && probe < MAX_PROBES; probe++, link = link->next)
    if (((ol_span *)link)->size >= size) return (ol_span *)link;
  return first_span_from(bins, bin + 1);
}

// The best fit may be the untouched end of a chunk, while a larger span is resident already.
ol_span *ol_heap_find(const ol_heap *heap, ol_tier tier, size_t size) {
  const ol_bins *bins = &heap->tiers[tier];
  ol_span *best = best_fit(bins, size);
  if (!best || !heap->is_pageable) return best;
  ol_span *larger = best;
  for (int probe = 0; best->cached < size && probe < MAX_PROBES; probe++) {
    larger = first_span_from(bins, bin_of(larger->size) + 1);
    if (!larger) break;
    if (larger->cached > best->cached) best = larger;
  }
  return best;
}

ol_span *ol_heap_add(ol_heap *heap, ol_tier tier, const ol_block *block, bool is_dedicated) {
  const size_t words = heap->is_pageable ? block->size / OL_SPAN_GRAIN / OL_WORD_BITS + 1 : 0;
  ol_chunk *chunk = calloc(1, sizeof *chunk + words * sizeof(uint64_t));
  ol_span *span = chunk ? create_descriptor(heap) : NULL;
  if (!span) {
    free(chunk);
    return NULL;
  }
  // Otherwise the whole of a chunk would count as in use, however little of it is.
  if (OL_PAGES_NEED_COMMIT && heap->is_pageable) ol_pages_discard(block->data, block->size);
  *chunk = (ol_chunk){.block = *block, .tier = tier, .is_dedicated = is_dedicated};
  *span = (ol_span){.data = block->data, .size = block->size, .chunk = chunk};
  heap->tiers[tier].chunk_bytes += block->size;
  if (!heap->is_pageable) heap->held += block->size;
  link_span(heap, span, NULL);
  return span;
}

// `span` is a whole chunk, and in no bin.
static void remove_chunk(ol_heap *heap, ol_span *span) {
  assert(is_whole_chunk(span));
  ol_chunk *chunk = span->chunk;
  heap->held -= heap->is_pageable ? span->cached : span->size;
  heap->tiers[chunk->tier].chunk_bytes -= span->size;
  chunk->next_unused = heap->unused;
  heap->unused = chunk;
  free_descriptor(heap, span);
}

ol_range ol_heap_stale_part(const ol_heap *heap, const ol_span *span, size_t size) {
  if (!heap->is_pageable || span->cached == span->size) return (ol_range){0, size};
  const size_t first = first_grain(span), end = first + size / OL_SPAN_GRAIN;
  const size_t from = ol_bits_first(span->chunk->dirty, first, end);
  const size_t to = ol_bits_end(span->chunk->dirty, from, end);
  return (ol_range){(from - first) * OL_SPAN_GRAIN, (to - from) * OL_SPAN_GRAIN};
}

// Returns how many of the span's first `size` bytes were dirty already.
static size_t mark_dirty(ol_heap *heap, const ol_span *span, size_t size) {
  if (!heap->is_pageable) return 0;
  if (span->cached == span->size) return size;
  const size_t first = first_grain(span), end = first + size / OL_SPAN_GRAIN;
  const size_t fresh = ol_bits_assign(span->chunk->dirty, first, end, true) * OL_SPAN_GRAIN;
  heap->held += fresh;
  return size - fresh;
}

// Dirty grains are committed already, so most requests need no system call.
static bool commit(const ol_span *span, size_t size) {
  const size_t first = first_grain(span), end = first + size / OL_SPAN_GRAIN;
  return ol_bits_are_all_set(span->chunk->dirty, first, end) || ol_pages_commit(span->data, size);
}

bool ol_heap_allocate(ol_heap *heap, ol_span *span, size_t size) {
  assert(size && size <= span->size);
  if (OL_PAGES_NEED_COMMIT && heap->is_pageable && !commit(span, size)) return false;
  ol_span *rest = span->size > size ? create_descriptor(heap) : NULL;
  if (span->size > size && !rest) return false;
  unlink_span(heap, span);
  const size_t reused = mark_dirty(heap, span, size);
  heap->in_use += size;
  if (!rest) return true;
  rest->data = span->data + size;
  rest->size = span->size - size;
  rest->left = span;
  rest->right = span->right;
  rest->chunk = span->chunk;
  rest->cached = span->cached - reused;
  if (span->right) span->right->left = rest;
  span->right = rest;
  span->size = size;
  link_span(heap, rest, NULL);
  return true;
}

static void absorb_right(ol_heap *heap, ol_span *span) {
  assert(span->right->left == span && span->data + span->size == span->right->data);
  ol_span *right = span->right;
  span->size += right->size;
  span->cached += right->cached;
  span->right = right->right;
  if (span->right) span->right->left = span;
  free_descriptor(heap, right);
}

static void merge_and_link(ol_heap *heap, ol_span *span) {
  assert(!span->is_free && span->size <= heap->in_use);
  heap->in_use -= span->size;
  if (span->right && span->right->is_free) {
    unlink_span(heap, span->right);
    absorb_right(heap, span);
  }
  if (span->left && span->left->is_free) {
    span = span->left;
    unlink_span(heap, span);
    absorb_right(heap, span);
  }
  if (span->chunk->is_dedicated)
    remove_chunk(heap, span);
  else
    link_span(heap, span, NULL);
}

void ol_heap_free(ol_heap *heap, ol_span *span) {
  span->cached = span->size;
  merge_and_link(heap, span);
}

// Discards the dirty grains of [first, end) from the end, which best fit reuses last, until
// `amount` bytes are released. It stops only between huge pages.
static void discard(ol_heap *heap, ol_span *span, size_t first, size_t end, size_t amount) {
  const size_t step = OL_HUGE_PAGE / OL_SPAN_GRAIN;
  size_t from = end, released = 0;
  while (from > first && released < amount) {
    const size_t to = from;
    from = OL_MAX(first, (to - 1) / step * step);
    released += ol_bits_assign(span->chunk->dirty, from, to, false) * OL_SPAN_GRAIN;
  }
  if (!released) return;
  char *base = span->chunk->block.data;
  ol_pages_discard(base + from * OL_SPAN_GRAIN, (end - from) * OL_SPAN_GRAIN);
  span->cached -= released;
  heap->held -= released;
}

void ol_heap_free_and_discard(ol_heap *heap, ol_span *span) {
  const size_t first = first_grain(span);
  span->cached = span->size;
  discard(heap, span, first, first + span->size / OL_SPAN_GRAIN, SIZE_MAX);
  merge_and_link(heap, span);
}

// A huge page that is discarded in part comes back as hundreds of small faults, so a wide span
// first loses only its whole huge pages, and then joins the narrow spans.
static void purge_span(ol_heap *heap, ol_span *span, size_t amount) {
  const bool is_wide = span->queue == &heap->wide;
  unlink_span(heap, span);
  if (is_whole_chunk(span) && (!heap->is_pageable || span->cached <= amount)) {
    remove_chunk(heap, span);
    return;
  }
  const size_t step = is_wide ? OL_HUGE_PAGE / OL_SPAN_GRAIN : 1;
  const size_t first = first_grain(span), end = first + span->size / OL_SPAN_GRAIN;
  const size_t before = span->cached;
  discard(heap, span, ol_round_up(first, step), end / step * step, amount);
  link_span(heap, span, before - span->cached >= amount ? NULL : &heap->narrow);
}

void ol_heap_purge(ol_heap *heap, size_t amount) {
  const size_t before = heap->held;
  while (before - heap->held < amount) {
    ol_link *oldest = heap->wide.last ? heap->wide.last : heap->narrow.last;
    if (!oldest) return;
    ol_span *span = (ol_span *)((char *)oldest - offsetof(ol_span, age));
    purge_span(heap, span, amount - (before - heap->held));
  }
}
