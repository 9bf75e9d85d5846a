// Loans: the accounting and the way back that all borrowers share. A borrower's blocks carry a
// borrow as their token, and ol_borrow_free is its `free`.
#ifndef OL_MEMORY_CORE_BORROW_H
#define OL_MEMORY_CORE_BORROW_H

#include "memory/core/hooks.h"
#include "memory/core/thread_state.h"

#include <onloan/allocator.h>

// The first member of each borrower's own record.
typedef struct ol_borrow {
  void (*give_back)(struct ol_borrow *borrow); // releases the owner and frees the record
  struct ol_borrow *next;                      // for whichever list is delaying the borrow's end
  size_t size;
  ol_place place;
  bool hosted; // `give_back` must run on a thread that is attached to the host
} ol_borrow;

static inline void ol_borrow_begin(ol_borrow *borrow, void (*give_back)(ol_borrow *),
                                   ol_place place, size_t size, bool hosted) {
  *borrow = (ol_borrow){.give_back = give_back, .size = size, .place = place, .hosted = hosted};
  ol_counter_add(place, OL_COUNTER_BORROWED, (int64_t)size);
  ol_counter_add(place, OL_COUNTER_LIVE_BORROWS, 1);
  ol_observe(OL_EVENT_BORROW, place, borrow, size, NULL);
}

// Gives the memory back now, on this thread.
void ol_borrow_end(ol_borrow *borrow);

// Ends the block's borrow, or hands it over if this thread may not.
void ol_borrow_free(ol_allocator *borrower, const ol_block *block);

// The `allocate` of an allocator that only borrows.
ol_status ol_refuse_to_allocate(ol_allocator *self, const ol_request *request, ol_block *block);

// Whether a lender's code is running further up the calling thread's stack.
static inline bool ol_inside_release(void) {
  return ol_this_thread && ol_this_thread->release_depth > 0;
}

#endif
