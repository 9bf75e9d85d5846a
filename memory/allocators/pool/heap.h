// The pool's best fit: chunks from the allocator beneath, split into spans and merged again.
// Nothing here reads or writes a span's bytes, takes a lock or calls another allocator.
#pragma once

#include "memory/util/bitmap.h"
#include "memory/util/list.h"

#include <onloan/allocator.h>

enum {
  OL_SPAN_GRAIN = 4096,   // spans are whole grains
  OL_SPAN_ALIGNMENT = 64, // of the descriptors, which leaves a token's low bits for the class
  OL_BIN_PRECISION = 5,
  OL_BIN_COUNT = 48 << OL_BIN_PRECISION,
};

// Blocks of different tiers never share a chunk, so a small survivor can't strand a large hole.
typedef enum ol_tier { OL_TIER_SMALL, OL_TIER_MEDIUM, OL_TIER_LARGE, OL_TIER_COUNT } ol_tier;

typedef struct ol_chunk {
  ol_block block;
  ol_tier tier;
  bool is_dedicated; // serves one request and is then released
  struct ol_chunk *next_unused;
  // If the heap is pageable, a bit for each grain that has been handed out since it was last
  // discarded. The other grains take no memory and read as zeros.
  uint64_t dirty[];
} ol_chunk;

typedef struct ol_span {
  _Alignas(OL_SPAN_ALIGNMENT) ol_link link; // in a bin while free; a slab's is in its class's list
  char *data;
  size_t size;
  struct ol_span *left, *right; // its neighbours in the chunk
  ol_chunk *chunk;
  size_t cached;                  // the bytes that a purge of this free span would release
  ol_link age;                    // in `queue`
  ol_list *queue;                 // NULL if a purge would do nothing
  uint64_t free_mask, empty_mask; // of a slab: its free blocks, and all its blocks
  bool is_free;
} ol_span;

typedef struct ol_bins {
  size_t chunk_bytes;
  uint64_t occupied[OL_BIN_COUNT / OL_WORD_BITS];
  ol_list lists[OL_BIN_COUNT];
} ol_bins;

// All zeros is an empty heap.
typedef struct ol_heap {
  bool is_pageable;
  size_t in_use;        // by allocated spans
  size_t held;          // dirty grains if pageable, else whole chunks
  size_t cached;        // the part of `held` that a purge can release
  ol_list wide, narrow; // spans with cached bytes, newest first; wide ones cover huge pages
  ol_chunk *unused;     // for the pool to release once it has unlocked
  ol_span *free_list;   // unused descriptors, linked through `right`
  size_t free_list_length;
  ol_bins tiers[OL_TIER_COUNT];
} ol_heap;

// The part of a span that may hold something other than zeros.
typedef struct ol_range {
  size_t offset, size;
} ol_range;

// The free span that fits `size` best, or a larger one that needs fewer fresh pages, or NULL.
ol_span *ol_heap_find(const ol_heap *heap, ol_tier tier, size_t size);

// Makes `block`, which must be zeroed if the heap is pageable, a chunk with one free span.
// NULL if there is no memory for the descriptors.
ol_span *ol_heap_add(ol_heap *heap, ol_tier tier, const ol_block *block, bool is_dedicated);

// The stale part of the first `size` bytes of a free span.
ol_range ol_heap_stale_part(const ol_heap *heap, const ol_span *span, size_t size);

// Allocates the first `size` bytes of a free span. False if there is no memory for them, or for a
// descriptor.
bool ol_heap_allocate(ol_heap *heap, ol_span *span, size_t size);

void ol_heap_free(ol_heap *heap, ol_span *span);

// The same for a span of a pageable heap, whose pages need not all be committed.
void ol_heap_free_and_discard(ol_heap *heap, ol_span *span);

// Releases at least `amount` cached bytes, or all there are, starting with the oldest.
void ol_heap_purge(ol_heap *heap, size_t amount);

void ol_heap_clear_free_list(ol_heap *heap);
