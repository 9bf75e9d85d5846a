// Borrowing: the one operation that turns foreign memory into an allocation. A borrower is an
// allocator whose blocks are foreign memory, and it only says how to release a block's owner.
#pragma once

#include "memory/core/allocation.h"
#include "memory/core/hooks.h"

// The token of a borrowed block, and the first member of each borrower's own state.
typedef struct ol_borrow {
  const struct ol_borrower *borrower;
  struct ol_borrow *next; // in whichever list is delaying the release
  size_t size;
  ol_place place;
  bool needs_gil; // to release the owner
} ol_borrow;

// Its `free` is ol_borrow_free.
typedef struct ol_borrower {
  ol_allocator allocator;
  size_t state_size;
  void (*release_owner)(ol_borrow *borrow);
} ol_borrower;

// The state of a new borrow, for the borrower to fill in. NULL if memory is exhausted.
static inline void *ol_borrow_create(const ol_borrower *borrower) {
  ol_borrow *borrow = ol_object_allocate(borrower->state_size);
  if (OL_LIKELY(borrow)) borrow->borrower = borrower;
  return borrow;
}

// Releases the owner and frees the state, of a borrow that isn't counted.
static inline void ol_borrow_destroy(ol_borrow *borrow) {
  borrow->borrower->release_owner(borrow);
  ol_object_free(borrow, borrow->borrower->state_size);
}

// Counts the borrow in the place's statistics, until ol_borrow_end.
static inline void ol_borrow_begin(ol_borrow *borrow, ol_place place, size_t size, bool needs_gil) {
  borrow->size = size;
  borrow->place = place;
  borrow->needs_gil = needs_gil;
  ol_counter_add(place, OL_COUNTER_BORROWED, (int64_t)size);
  ol_counter_add(place, OL_COUNTER_LIVE_BORROWS, 1);
  ol_observe(OL_EVENT_BORROW, place, borrow, size, NULL);
}

// An allocation on `block` with one reference. Steals `borrow`, even when memory is exhausted and
// the result is NULL. `needs_gil` has no effect in a process without Python.
OL_INLINE ol_allocation *ol_borrow_block(ol_borrow *borrow, ol_place place, ol_block block,
                                         uint32_t flags, bool needs_gil) {
  block.token = borrow;
  ol_allocation *allocation = ol_allocation_adopt((ol_allocator *)borrow->borrower, place, block,
                                                  flags | OL_ALLOCATION_BORROWED);
  if (OL_LIKELY(allocation))
    ol_borrow_begin(borrow, place, block.size, needs_gil && ol_hooks.defer_release);
  else
    ol_borrow_destroy(borrow);
  return allocation;
}

// Releases the owner now, on this thread.
void ol_borrow_end(ol_borrow *borrow);

// Ends the block's borrow, or defers that if it needs the GIL and this thread lacks it.
void ol_borrow_free(ol_allocator *borrower, const ol_block *block);

// The `allocate` of an allocator that only borrows.
ol_status ol_refuse_to_allocate(ol_allocator *self, const ol_request *request, ol_block *block);

// Whether an owner's release is running further up the calling thread's stack.
static inline bool ol_inside_release(void) {
  return ol_this_thread && ol_this_thread->release_depth > 0;
}
