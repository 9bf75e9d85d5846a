#include "memory/core/borrow.h"

// An owner may hold another borrow, and so on without limit, so deep ends wait for the stack to
// unwind.
enum { MAX_RELEASE_DEPTH = 16 };

static void postpone(ol_borrow *borrow) {
  borrow->next = ol_this_thread->postponed_borrows;
  ol_this_thread->postponed_borrows = borrow;
}

static inline bool end_if_allowed(ol_borrow *borrow) {
  if (!borrow->needs_gil)
    ol_borrow_end(borrow);
  else if (ol_hooks.is_attached())
    ol_hooks.end_borrow(borrow);
  else
    return false;
  return true;
}

static inline void end_now(ol_borrow *borrow) {
  const ol_place place = borrow->place;
  const size_t size = borrow->size;
  ol_observe(OL_EVENT_RELEASE, place, borrow, size, NULL);
  ol_borrow_destroy(borrow);
  ol_counter_add(place, OL_COUNTER_BORROWED, -(int64_t)size);
  ol_counter_add(place, OL_COUNTER_LIVE_BORROWS, -1);
}

void ol_borrow_end(ol_borrow *borrow) {
  ol_thread *thread = ol_thread_current();
  if (OL_UNLIKELY(!thread)) {
    end_now(borrow);
    return;
  }
  if (OL_UNLIKELY(thread->release_depth >= MAX_RELEASE_DEPTH)) {
    postpone(borrow);
    return;
  }
  const bool outermost = thread->release_depth++ == 0;
  end_now(borrow);
  while (OL_UNLIKELY(thread->postponed_borrows) && outermost) {
    ol_borrow *postponed = thread->postponed_borrows;
    thread->postponed_borrows = postponed->next;
    if (!end_if_allowed(postponed)) ol_hooks.defer_release(postponed);
  }
  thread->release_depth--;
}

void ol_borrow_free(ol_allocator *borrower, const ol_block *block) {
  (void)borrower;
  ol_borrow *borrow = block->token;
  if (end_if_allowed(borrow)) return;
  // An owner that releases the GIL while it dies, as torch's tensors do, will have it back soon.
  if (ol_inside_release())
    postpone(borrow);
  else
    ol_hooks.defer_release(borrow);
}

ol_status ol_refuse_to_allocate(ol_allocator *self, const ol_request *request, ol_block *block) {
  (void)self, (void)block;
  return ol_fail(OL_ERROR_MEMORY, "can't allocate %zu bytes: this allocator only borrows",
                 request->size);
}
