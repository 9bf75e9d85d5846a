// The inside of the statistics decorator, and of the limit, which extends it: a limit has to count
// the same bytes, and counting them once keeps a request's path short.
#pragma once

#include "memory/allocators/decorator.h"
#include "memory/allocators/sharded_counter.h"
#include "memory/core/hooks.h"

// The bytes in use, and the limit on them. All the chains of a place share one.
typedef struct ol_account {
  _Atomic size_t limit;
  ol_place place;
  bool is_of_place; // only then are its blocks reported to the runtime hooks
  ol_sharded_counter in_use;
} ol_account;

typedef struct ol_counting {
  ol_decorator decorator;
  ol_account *account;
} ol_counting;

// The place's `allocated` bytes and its limit. Lives for ever. Any thread.
ol_account *ol_place_account(ol_place place);

static inline void ol_account_report(const ol_account *account, ol_event_kind kind,
                                     const ol_block *block, bool zeroed) {
  if (OL_UNLIKELY(ol_load_relaxed(&ol_observing)) && account->is_of_place)
    ol_hooks.observe(&(ol_event){kind, account->place, block->data, block->size, NULL, zeroed});
}

static inline ol_status ol_counting_allocate(ol_counting *self, const ol_request *request,
                                             ol_block *block) {
  OL_TRY(self->decorator.beneath->ops->allocate(self->decorator.beneath, request, block));
  ol_sharded_counter_add(&self->account->in_use, (int64_t)block->size);
  ol_account_report(self->account, OL_EVENT_ALLOCATE, block, request->zeroed);
  return OL_OK;
}

void ol_counting_free(ol_allocator *self, const ol_block *block);

// A decorator with an account of its own, and its `destroy`.
OL_CHECKED ol_status ol_counting_create(const ol_allocator_ops *ops, ol_allocator *beneath,
                                        ol_allocator **counting);
void ol_counting_destroy(ol_allocator *self);

// A limit with statistics for the account of a place. Destroying it does nothing.
ol_counting ol_limit_of(ol_account *account, ol_allocator *beneath);

ol_status ol_limit_allocate(ol_allocator *self, const ol_request *request, ol_block *block);

// The same as ol_limit_of, and faster, for a pool directly beneath.
ol_counting ol_fast_path_of(ol_account *account, ol_allocator *pool);
