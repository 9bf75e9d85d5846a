// The borrower for a pointer plus a callback.
#include "memory/core/allocation.h"
#include "memory/core/borrow.h"

typedef struct callback_loan {
  ol_loan loan;
  ol_lender lender;
} callback_loan;

static void call_lender(ol_loan *loan) {
  const ol_lender lender = ((callback_loan *)loan)->lender;
  ol_record_free(loan, sizeof(callback_loan));
  if (lender.release) lender.release(lender.context);
}

static const ol_allocator_ops ops = {
    .name = "callback", .allocate = ol_refuse_to_allocate, .free = ol_loan_free};
static ol_allocator borrower = {&ops};

ol_status ol_allocation_wrap(ol_place place, void *data, size_t size, const ol_lender *lender,
                             ol_allocation **allocation) {
  OL_TRY(ol_place_check(place));
  if ((!data && size) || size > PTRDIFF_MAX || (uintptr_t)data + size < size)
    return ol_fail(OL_ERROR_VALUE, "can't borrow %zu bytes at address %p", size, data);
  callback_loan *record = ol_record_create(sizeof *record);
  if (!record) return OL_ERROR_MEMORY;
  record->lender = lender ? *lender : (ol_lender){0};
  const bool hosted = record->lender.hosted && record->lender.release && ol_the_host.hand_over;
  *allocation =
      ol_allocation_adopt(&borrower, place, (ol_block){data, size, record}, OL_ALLOCATION_BORROWED);
  if (!*allocation) {
    ol_record_free(record, sizeof *record);
    return OL_ERROR_MEMORY;
  }
  ol_loan_begin(&record->loan, call_lender, place, size, hosted);
  return OL_OK;
}
