#include "memory/core/statistics.h"

#include "memory/allocators/counting.h"

ol_gauge ol_reserved[OL_PLACE_COUNT];

static ol_account accounts[OL_PLACE_COUNT];

static void open_accounts(void) {
  for (int index = 0; index < OL_PLACE_COUNT; index++) {
    const ol_place place = ol_place_at(index);
    ol_account_init(&accounts[index], &place);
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
