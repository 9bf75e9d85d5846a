// The borrower for a pointer plus a callback.
#include "memory/core/allocation.h"
#include "memory/core/borrow.h"

typedef struct callback_loan {
  ol_borrow borrow;
  ol_lender lender;
} callback_loan;

static void call_lender(ol_borrow *borrow) {
  const ol_lender lender = ((callback_loan *)borrow)->lender;
  ol_object_free(borrow, sizeof(callback_loan));
  if (lender.release) lender.release(lender.context);
}

static const ol_allocator_ops ops = {
    .name = "callback", .allocate = ol_refuse_to_allocate, .free = ol_borrow_free};
static ol_allocator borrower = {&ops};

ol_status ol_allocation_wrap(ol_place place, void *data, size_t size, const ol_lender *lender,
                             ol_allocation **allocation) {
  OL_TRY(ol_place_check(place));
  if ((!data && size) || size > PTRDIFF_MAX || (uintptr_t)data + size < size)
    return ol_fail(OL_ERROR_VALUE, "can't borrow %zu bytes at address %p", size, data);
  callback_loan *record = ol_object_allocate(sizeof *record);
  if (!record) return OL_ERROR_MEMORY;
  record->lender = lender ? *lender : (ol_lender){0};
  const bool hosted = record->lender.hosted && record->lender.release && ol_hooks.defer_release;
  *allocation =
      ol_allocation_adopt(&borrower, place, (ol_block){data, size, record}, OL_ALLOCATION_BORROWED);
  if (!*allocation) {
    ol_object_free(record, sizeof *record);
    return OL_ERROR_MEMORY;
  }
  ol_borrow_begin(&record->borrow, call_lender, place, size, hosted);
  return OL_OK;
}
