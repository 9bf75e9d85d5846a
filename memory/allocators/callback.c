// The borrower for a pointer plus a callback.
#include "memory/core/borrow.h"

typedef struct callback_borrow {
  ol_borrow borrow;
  ol_lender lender;
} callback_borrow;

static void call_lender(ol_borrow *borrow) {
  const ol_lender *lender = &((callback_borrow *)borrow)->lender;
  if (lender->release) lender->release(lender->context);
}

static const ol_allocator_ops ops = {
    .name = "callback", .allocate = ol_refuse_to_allocate, .free = ol_borrow_free};
static const ol_borrower borrower = {{&ops}, sizeof(callback_borrow), call_lender};

ol_status ol_allocation_wrap(ol_place place, void *data, size_t size, const ol_lender *lender,
                             ol_allocation **allocation) {
  OL_TRY(ol_place_check(place));
  if ((!data && size) || size > PTRDIFF_MAX || (uintptr_t)data + size < size)
    return ol_fail(OL_ERROR_VALUE, "can't borrow %zu bytes at address %p", size, data);
  callback_borrow *state = ol_borrow_create(&borrower);
  if (!state) return OL_ERROR_MEMORY;
  state->lender = (ol_lender){0}; // a failure must not call the lender
  const bool needs_gil = lender && lender->release && lender->hosted;
  *allocation = ol_borrow_block(&state->borrow, place, (ol_block){data, size}, 0, needs_gil);
  if (!*allocation) return OL_ERROR_MEMORY;
  if (lender) state->lender = *lender;
  return OL_OK;
}
