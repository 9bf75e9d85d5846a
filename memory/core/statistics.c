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

static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

ol_status ol_stats_read(ol_place place, ol_stats *stats) {
  OL_TRY(ol_place_check(place));
  const ol_gauge *reserved = &ol_reserved[ol_place_index(place)];
  stats->allocated = ol_tally_read(&ol_place_account(place)->in_use, &stats->peak_allocated);
  // An installed allocator doesn't say what it holds, but it holds at least what is in use.
  stats->reserved = larger(reserved->value, stats->allocated);
  stats->peak_reserved = larger(reserved->peak, stats->peak_allocated);
  stats->borrowed = ol_counter_total(place, OL_COUNTER_BORROWED);
  stats->copied = ol_counter_total(place, OL_COUNTER_COPIED);
  stats->live_borrows = ol_counter_total(place, OL_COUNTER_LIVE_BORROWS);
  stats->pending_releases = ol_counter_total(place, OL_COUNTER_PENDING_RELEASES);
  return OL_OK;
}

ol_status ol_stats_reset_peaks(ol_place place) {
  OL_TRY(ol_place_check(place));
  ol_gauge *reserved = &ol_reserved[ol_place_index(place)];
  ol_tally_reset_peak(&ol_place_account(place)->in_use);
  reserved->peak = reserved->value;
  return OL_OK;
}
