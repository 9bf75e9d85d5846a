// The statistics decorator, and the statistics of each place.
#include "memory/core/statistics.h"
#include "memory/allocators/counting.h"

#include <stdlib.h>

typedef struct standalone {
  ol_counting counting;
  ol_account account;
} standalone;

// `place` may be NULL.
static void init_account(ol_account *account, const ol_place *place) {
  atomic_init(&account->limit, OL_NO_LIMIT);
  account->is_of_place = place != NULL;
  if (place) account->place = *place;
  ol_sharded_counter_init(&account->in_use);
}

static ol_status allocate(ol_allocator *self, const ol_request *request, ol_block *block) {
  return ol_counting_allocate((ol_counting *)self, request, block);
}

// The report comes first, since the address may be another thread's as soon as it is free.
void ol_counting_free(ol_allocator *self, const ol_block *block) {
  const ol_counting *counting = (ol_counting *)self;
  ol_account_report(counting->account, OL_EVENT_FREE, block, false);
  ol_sharded_counter_add(&counting->account->in_use, -(int64_t)block->size);
  ol_free(counting->decorator.beneath, block);
}

ol_status ol_counting_create(const ol_allocator_ops *ops, ol_allocator *beneath,
                             ol_allocator **counting) {
  OL_TRY(ol_decorator_create(ops, beneath, sizeof(standalone), counting));
  standalone *self = (standalone *)*counting;
  self->counting.account = &self->account;
  init_account(&self->account, NULL);
  return OL_OK;
}

void ol_counting_destroy(ol_allocator *self) {
  ol_shards_destroy(&((standalone *)self)->account.in_use.shards);
  free(self);
}

static const ol_allocator_ops ops = {.name = "statistics",
                                     .allocate = allocate,
                                     .free = ol_counting_free,
                                     .trim = ol_decorator_trim,
                                     .destroy = ol_counting_destroy,
                                     .zero = ol_decorator_zero};

ol_status ol_statistics_create(ol_allocator *beneath, ol_allocator **statistics) {
  return ol_counting_create(&ops, beneath, statistics);
}

ol_status ol_statistics_read(ol_allocator *statistics, size_t *in_use, size_t *peak) {
  OL_TRY(ol_decorator_check(statistics, &ops));
  int64_t highest = 0;
  *in_use =
      (size_t)ol_sharded_counter_read(&((ol_counting *)statistics)->account->in_use, &highest);
  *peak = (size_t)highest;
  return OL_OK;
}

ol_gauge ol_reserved[OL_PLACE_COUNT];
static ol_account accounts[OL_PLACE_COUNT];

static void open_accounts(void) {
  for (int index = 0; index < OL_PLACE_COUNT; index++) {
    const ol_place place = ol_place_at(index);
    init_account(&accounts[index], &place);
  }
}

ol_account *ol_place_account(ol_place place) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_accounts);
  return &accounts[ol_place_index(place)];
}

// Opening them later could race with a fork.
OL_AT_LOAD void open_accounts_early(void) { (void)ol_place_account(ol_cpu_place()); }

ol_status ol_stats_read(ol_place place, ol_stats *stats) {
  OL_TRY(ol_place_check(place));
  const ol_gauge *reserved = &ol_reserved[ol_place_index(place)];
  stats->allocated =
      ol_sharded_counter_read(&ol_place_account(place)->in_use, &stats->peak_allocated);
  // An installed allocator doesn't say what it holds, but it holds at least what is in use.
  const int64_t held = reserved->value, peak_held = reserved->peak;
  stats->reserved = OL_MAX(held, stats->allocated);
  stats->peak_reserved = OL_MAX(peak_held, stats->peak_allocated);
  stats->borrowed = ol_counter_total(place, OL_COUNTER_BORROWED);
  stats->copied = ol_counter_total(place, OL_COUNTER_COPIED);
  stats->live_borrows = ol_counter_total(place, OL_COUNTER_LIVE_BORROWS);
  stats->pending_releases = ol_counter_total(place, OL_COUNTER_PENDING_RELEASES);
  return OL_OK;
}

ol_status ol_stats_reset_peaks(ol_place place) {
  OL_TRY(ol_place_check(place));
  ol_gauge *reserved = &ol_reserved[ol_place_index(place)];
  ol_sharded_counter_reset_peak(&ol_place_account(place)->in_use);
  reserved->peak = reserved->value;
  return OL_OK;
}
