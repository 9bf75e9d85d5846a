// The inside of an allocation, and the fast paths of its reference count.
#pragma once

#include "memory/core/device.h"
#include "memory/core/object_cache.h"

#include <onloan/allocation.h>

enum {
  OL_ALLOCATION_BORROWED = 1 << 0,      // `block.token` is an ol_borrow
  OL_ALLOCATION_FROZEN = 1 << 1,        // the owner's own handle on the memory is read-only
  OL_ALLOCATION_ESCAPED = 1 << 2,       // its address is in use outside the gate for good
  OL_ALLOCATION_WATCHED = 1 << 3,       // ol_protect_saved_values must run before a write
  OL_ALLOCATION_FAILED = 1 << 4,        // work that was to write it failed
  OL_ALLOCATION_COLLECTABLE = 1 << 5,   // the owner may be part of a reference cycle
  OL_ALLOCATION_STREAMED = 1 << 6,      // others may have device work pending on it, now or later
  OL_ALLOCATION_TRACED = 1 << 7,        // ol_hooks.trace took the block
  OL_ALLOCATION_PRODUCER_COPY = 1 << 8, // borrowed, but from a copy that was made for onloan
  OL_ALLOCATION_ON_ANY_STREAM = 1 << 9, // that work may be on streams that onloan can't follow
  OL_ALLOCATION_UNFOLLOWED = OL_ALLOCATION_STREAMED | OL_ALLOCATION_ON_ANY_STREAM,
};

// `counts` packs two numbers so that a writable export costs one atomic instruction.
#define OL_ONE_REFERENCE UINT64_C(1)
#define OL_ONE_WRITER (UINT64_C(1) << 32)

struct ol_allocation {
  _Atomic uint64_t counts;  // references, and live accesses that may write
  _Atomic uint32_t readers; // live accesses that only read
  _Atomic uint32_t claims;  // by pending work; changes under the work lock
  _Atomic uint32_t flags;
  ol_place place;
  ol_block block;
  ol_allocator *allocator; // NULL once the block has been released
  void *saved_values;      // belongs to whoever sets OL_ALLOCATION_WATCHED
  char *failure;           // under the work lock
};

// A handle with one reference that frees `block` through `allocator`. On NULL, memory is exhausted
// and the block is still the caller's.
static inline ol_allocation *ol_allocation_adopt(ol_allocator *allocator, ol_place place,
                                                 ol_block block, uint32_t flags) {
  ol_allocation *allocation = ol_object_allocate(sizeof *allocation);
  if (OL_UNLIKELY(!allocation)) return NULL;
  atomic_init(&allocation->counts, OL_ONE_REFERENCE);
  atomic_init(&allocation->readers, 0);
  atomic_init(&allocation->claims, 0);
  // Other processes reach shared memory without passing the gate.
  if (place.kind == OL_PLACE_SHARED) flags |= OL_ALLOCATION_ESCAPED;
  if (!ol_place_is_host(place) && (flags & OL_ALLOCATION_BORROWED))
    flags |= OL_ALLOCATION_UNFOLLOWED;
  atomic_init(&allocation->flags, flags);
  allocation->place = place;
  allocation->block = block;
  allocation->allocator = allocator;
  allocation->saved_values = NULL;
  allocation->failure = NULL;
  return allocation;
}

// Frees the handle and the block.
void ol_allocation_destroy(ol_allocation *allocation);

static inline void ol_allocation_incref(ol_allocation *allocation) {
  atomic_fetch_add_explicit(&allocation->counts, OL_ONE_REFERENCE, memory_order_relaxed);
}

// Releases the caller's share of `counts`.
static inline void ol_allocation_decref(ol_allocation *allocation, uint64_t share) {
  // A sole holder has nobody to race with, and saves the locked instruction.
  if (ol_load_acquire(&allocation->counts) == share ||
      atomic_fetch_sub_explicit(&allocation->counts, share, memory_order_acq_rel) == share)
    ol_allocation_destroy(allocation);
}

static inline uint32_t ol_allocation_references(const ol_allocation *allocation) {
  return (uint32_t)allocation->counts;
}

static inline bool ol_allocation_has(const ol_allocation *allocation, uint32_t flags) {
  return (allocation->flags & flags) != 0;
}

static inline bool ol_block_lies_inside(const ol_block *inner, const ol_block *outer) {
  const uintptr_t offset = (uintptr_t)inner->data - (uintptr_t)outer->data;
  return offset <= outer->size && inner->size <= outer->size - offset;
}
