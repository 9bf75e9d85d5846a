// The gauges and counts behind ol_stats.
#pragma once

#include "memory/core/hooks.h"
#include "memory/core/thread_state.h"

#include <onloan/statistics.h>

typedef struct ol_gauge {
  _Alignas(64) _Atomic int64_t value;
  _Atomic int64_t peak;
} ol_gauge;

extern ol_gauge ol_reserved[OL_PLACE_COUNT];

static inline void ol_gauge_add(ol_gauge *gauge, int64_t amount) {
  const int64_t value =
      atomic_fetch_add_explicit(&gauge->value, amount, memory_order_relaxed) + amount;
  int64_t peak = ol_load_relaxed(&gauge->peak);
  while (value > peak && !atomic_compare_exchange_weak(&gauge->peak, &peak, value)) {
  }
}

// `reason` is a static string that says why a copy nobody asked for was made; otherwise NULL.
static inline void ol_count_copy(ol_place destination, size_t size, const char *reason) {
  ol_counter_add(destination, OL_COUNTER_COPIED, (int64_t)size);
  ol_observe(OL_EVENT_COPY, destination, NULL, size, reason);
}
