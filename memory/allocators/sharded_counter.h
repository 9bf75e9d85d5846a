// A count of bytes with an exact peak, which threads change without an atomic instruction.
//
// Each thread keeps its own balance and has an allowance. The allowances add up to no more than
// the peak, so only a thread that passes its own has to look at the others.
#pragma once

#include "memory/allocators/shards.h"

#include <stdbool.h>

typedef struct ol_sharded_counter {
  ol_shards shards;
  int64_t unshared; // the balance of ended threads, and of those that have no shard
  int64_t peak;
} ol_sharded_counter;

typedef struct ol_counter_shard {
  ol_shard shard;
  _Atomic int64_t balance;   // only its thread writes it; may be negative
  _Atomic int64_t allowance; // written under the lock
  int64_t reserved;          // under the lock
} ol_counter_shard;

void ol_sharded_counter_init(ol_sharded_counter *counter);
void ol_sharded_counter_add_slowly(ol_sharded_counter *counter, int64_t amount);

// The calling thread's shard if `amount` fits its allowance, else NULL.
static inline ol_counter_shard *ol_sharded_counter_find_room(const ol_sharded_counter *counter,
                                                             int64_t amount) {
  ol_counter_shard *share = (ol_counter_shard *)ol_shard_find(&counter->shards);
  if (OL_UNLIKELY(!share)) return NULL;
  const int64_t room = ol_load_relaxed(&share->allowance) - ol_load_relaxed(&share->balance);
  return OL_LIKELY(amount <= room) ? share : NULL;
}

static inline void ol_counter_shard_add(ol_counter_shard *share, int64_t amount) {
  ol_store_relaxed(&share->balance, ol_load_relaxed(&share->balance) + amount);
}

static inline void ol_sharded_counter_add(ol_sharded_counter *counter, int64_t amount) {
  ol_counter_shard *share = ol_sharded_counter_find_room(counter, amount);
  if (OL_LIKELY(share))
    ol_counter_shard_add(share, amount);
  else
    ol_sharded_counter_add_slowly(counter, amount);
}

// `peak` may be NULL.
int64_t ol_sharded_counter_read(ol_sharded_counter *counter, int64_t *peak);
void ol_sharded_counter_reset_peak(ol_sharded_counter *counter);

// Sets `amount` aside, unless the count and the other reservations would then pass `limit`.
bool ol_sharded_counter_reserve(ol_sharded_counter *counter, size_t amount, size_t limit);

// Ends this thread's reservation, and adds the amount to the count if it is `kept`.
void ol_sharded_counter_end_reservation(ol_sharded_counter *counter, size_t amount, bool kept);
