#include "memory/allocators/sharded_counter.h"

// A reservation ends with its thread, which matters after a fork.
static void merge_shard(ol_shards *shards, ol_shard *shard) {
  ((ol_sharded_counter *)shards)->unshared +=
      ol_load_relaxed(&((ol_counter_shard *)shard)->balance);
}

void ol_sharded_counter_init(ol_sharded_counter *counter) {
  counter->unshared = counter->peak = 0;
  ol_shards_init(&counter->shards, merge_shard);
}

static ol_counter_shard *obtain_shard(ol_sharded_counter *counter) {
  return (ol_counter_shard *)ol_shard_obtain(&counter->shards, sizeof(ol_counter_shard));
}

static int64_t sum(const ol_sharded_counter *counter, bool with_reservations) {
  int64_t total = counter->unshared;
  for (ol_link *link = counter->shards.list.first; link; link = link->next) {
    ol_counter_shard *share = (ol_counter_shard *)link;
    total += ol_load_relaxed(&share->balance) + (with_reservations ? share->reserved : 0);
  }
  // A sum taken while others run can see a subtraction without its addition.
  return total < 0 ? 0 : total;
}

// Raises the peak if need be, and deals out the room below it: half to `requester`, if there is
// one.
static int64_t rebalance(ol_sharded_counter *counter, const ol_counter_shard *requester) {
  const int64_t total = sum(counter, false);
  if (total > counter->peak) counter->peak = total;
  const int64_t half = (counter->peak - total) / 2;
  const int64_t each = half && counter->shards.count ? half / (int64_t)counter->shards.count : 0;
  for (ol_link *link = counter->shards.list.first; link; link = link->next) {
    ol_counter_shard *share = (ol_counter_shard *)link;
    const int64_t room = share == requester ? half + each : each;
    ol_store_relaxed(&share->allowance, ol_load_relaxed(&share->balance) + room);
  }
  return total;
}

static void add(ol_sharded_counter *counter, ol_counter_shard *share, int64_t amount) {
  if (share)
    ol_counter_shard_add(share, amount);
  else
    counter->unshared += amount;
  rebalance(counter, share);
}

void ol_sharded_counter_add_slowly(ol_sharded_counter *counter, int64_t amount) {
  ol_shards_lock(&counter->shards);
  add(counter, obtain_shard(counter), amount);
  ol_shards_unlock(&counter->shards);
}

int64_t ol_sharded_counter_read(ol_sharded_counter *counter, int64_t *peak) {
  ol_shards_lock(&counter->shards);
  const int64_t total = sum(counter, false);
  if (peak) *peak = total > counter->peak ? total : counter->peak;
  ol_shards_unlock(&counter->shards);
  return total;
}

void ol_sharded_counter_reset_peak(ol_sharded_counter *counter) {
  ol_shards_lock(&counter->shards);
  counter->peak = 0;
  rebalance(counter, NULL);
  ol_shards_unlock(&counter->shards);
}

// A thread with no shard counts its reservation as in use.
static int64_t *reservations_of(ol_sharded_counter *counter, ol_counter_shard *share) {
  return share ? &share->reserved : &counter->unshared;
}

bool ol_sharded_counter_reserve(ol_sharded_counter *counter, size_t amount, size_t limit) {
  ol_shards_lock(&counter->shards);
  const bool fits = amount <= limit && (size_t)sum(counter, true) <= limit - amount;
  if (fits) *reservations_of(counter, obtain_shard(counter)) += (int64_t)amount;
  ol_shards_unlock(&counter->shards);
  return fits;
}

void ol_sharded_counter_end_reservation(ol_sharded_counter *counter, size_t amount, bool kept) {
  ol_shards_lock(&counter->shards);
  ol_counter_shard *share = (ol_counter_shard *)ol_shard_find(&counter->shards);
  if (share && share->reserved < (int64_t)amount) share = NULL; // it got its shard since
  *reservations_of(counter, share) -= (int64_t)amount;
  if (kept) add(counter, share, (int64_t)amount);
  ol_shards_unlock(&counter->shards);
}
