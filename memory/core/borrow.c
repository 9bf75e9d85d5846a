#include "memory/core/borrow.h"

// An owner may hold another borrow, and so on without limit, so deep ends wait for the stack to
// unwind.
enum { MAX_RELEASE_DEPTH = 16 };

static void postpone(ol_loan *loan) {
  loan->next = ol_this_thread->postponed_loans;
  ol_this_thread->postponed_loans = loan;
}

static inline bool end_if_allowed(ol_loan *loan) {
  if (!loan->hosted)
    ol_loan_end(loan);
  else if (ol_the_host.is_attached())
    ol_the_host.end_loan(loan);
  else
    return false;
  return true;
}

static inline void give_back(ol_loan *loan) {
  const ol_place place = loan->place;
  const size_t size = loan->size;
  ol_observe(OL_EVENT_GIVE_BACK, place, loan, size, NULL);
  loan->give_back(loan);
  ol_counter_add(place, OL_COUNTER_BORROWED, -(int64_t)size);
  ol_counter_add(place, OL_COUNTER_LIVE_BORROWS, -1);
}

void ol_loan_end(ol_loan *loan) {
  ol_thread *thread = ol_thread_current();
  if (OL_UNLIKELY(!thread)) {
    give_back(loan);
    return;
  }
  if (OL_UNLIKELY(thread->release_depth >= MAX_RELEASE_DEPTH)) {
    postpone(loan);
    return;
  }
  const bool outermost = thread->release_depth++ == 0;
  give_back(loan);
  while (OL_UNLIKELY(thread->postponed_loans) && outermost) {
    ol_loan *postponed = thread->postponed_loans;
    thread->postponed_loans = postponed->next;
    if (!end_if_allowed(postponed)) ol_the_host.hand_over(postponed);
  }
  thread->release_depth--;
}

void ol_loan_free(ol_allocator *borrower, const ol_block *block) {
  (void)borrower;
  ol_loan *loan = block->token;
  if (end_if_allowed(loan)) return;
  // An owner that lets go of the GIL while it dies, as torch's tensors do, will have it back soon.
  if (ol_inside_release())
    postpone(loan);
  else
    ol_the_host.hand_over(loan);
}

ol_status ol_refuse_to_allocate(ol_allocator *self, const ol_request *request, ol_block *block) {
  (void)self, (void)block;
  return ol_fail(OL_ERROR_MEMORY, "can't allocate %zu bytes: this allocator only borrows",
                 request->size);
}
