// The limit decorator: caps the bytes in use, and frees what it can before any request fails.
#include "memory/allocators/counting.h"
#include "memory/allocators/fault_injection.h"
#include "memory/async/queue.h"

#include <stdio.h>

static ol_status allocate_within(ol_counting *self, size_t limit, const ol_request *request,
                                 ol_block *block) {
  ol_sharded_counter *in_use = &self->account->in_use;
  OL_TRY(ol_request_check(request));
  if (!ol_sharded_counter_reserve(in_use, request->size, limit))
    return ol_fail(OL_ERROR_MEMORY, "the request would pass the limit");
  const ol_status status = ol_allocate(self->decorator.beneath, request, block);
  ol_sharded_counter_end_reservation(in_use, request->size, status == OL_OK);
  if (status == OL_OK) ol_account_report(self->account, OL_EVENT_ALLOCATE, block, request->zeroed);
  return status;
}

static inline ol_status attempt(ol_counting *self, const ol_request *request, ol_block *block) {
  const size_t limit = ol_load_relaxed(&self->account->limit);
  if (OL_LIKELY(limit == OL_NO_LIMIT)) return ol_counting_allocate(self, request, block);
  return allocate_within(self, limit, request, block);
}

// Puts the figures in front of the reason that the last attempt left.
static ol_status refuse(ol_account *account, size_t size) {
  char limit[48] = "no limit";
  const size_t bytes = account->limit;
  if (bytes != OL_NO_LIMIT) (void)snprintf(limit, sizeof limit, "a limit of %zu bytes", bytes);
  return ol_fail(OL_ERROR_MEMORY, "can't allocate %zu bytes%s%s, with %zu bytes in use and %s: %s",
                 size, account->is_of_place ? " on " : "",
                 account->is_of_place ? ol_place_name(account->place) : "",
                 (size_t)ol_sharded_counter_read(&account->in_use, NULL), limit, ol_last_error());
}

static OL_COLD ol_status retry(ol_counting *self, const ol_request *request, ol_block *block) {
  const bool is_hopeless = request->size > OL_MIN(self->account->limit, OL_LARGEST_REQUEST);
  if (!is_hopeless) {
    // Queued jobs and owners come first, since they may hold blocks that then land in the caches.
    if (!request->no_finalizers && ol_hooks.is_attached()) {
      OL_TRY(ol_queue_await_backlog());
      ol_hooks.drain();
    }
    ol_allocator_trim(self->decorator.beneath);
    const ol_status status = attempt(self, request, block);
    if (status != OL_ERROR_MEMORY) return status;
  }
  return refuse(self->account, request->size);
}

ol_status ol_limit_allocate(ol_allocator *self, const ol_request *request, ol_block *block) {
  const ol_account *account = ((ol_counting *)self)->account;
  if (OL_UNLIKELY(ol_load_relaxed(&ol_observing)) && account->is_of_place)
    OL_TRY(ol_injectors_admit(account->place, request->size));
  const ol_status status = attempt((ol_counting *)self, request, block);
  return OL_LIKELY(status != OL_ERROR_MEMORY) ? status : retry((ol_counting *)self, request, block);
}

static void destroy(ol_allocator *self) {
  if (!((ol_counting *)self)->account->is_of_place) ol_counting_destroy(self);
}

static const ol_allocator_ops ops = {.name = "limit",
                                     .allocate = ol_limit_allocate,
                                     .free = ol_counting_free,
                                     .trim = ol_decorator_trim,
                                     .destroy = destroy,
                                     .zero = ol_decorator_zero};

ol_counting ol_limit_of(ol_account *account, ol_allocator *beneath) {
  return (ol_counting){{{&ops}, beneath}, account};
}

ol_status ol_limit_create(ol_allocator *beneath, size_t bytes, ol_allocator **limit) {
  OL_TRY(ol_counting_create(&ops, beneath, limit));
  return ol_limit_set(*limit, bytes);
}

ol_status ol_limit_set(ol_allocator *limit, size_t bytes) {
  OL_TRY(ol_decorator_check(limit, &ops));
  ((ol_counting *)limit)->account->limit = bytes;
  return OL_OK;
}
