#include "memory/allocators/sharded_counter.h"

// A promise ends with its thread, which matters after a fork.
static void retire_share(ol_shards *shards, ol_shard *shard) {
  ((ol_sharded_counter *)shards)->unshared +=
      ol_load_relaxed(&((ol_counter_shard *)shard)->balance);
}

void ol_sharded_counter_init(ol_sharded_counter *tally) {
  tally->unshared = tally->peak = 0;
  ol_shards_init(&tally->shards, retire_share);
}

static ol_counter_shard *obtain_share(ol_sharded_counter *tally) {
  return (ol_counter_shard *)ol_shard_obtain(&tally->shards, sizeof(ol_counter_shard));
}

static int64_t sum(const ol_sharded_counter *tally, bool with_promises) {
  int64_t total = tally->unshared;
  for (ol_link *link = tally->shards.list.first; link; link = link->next) {
    ol_counter_shard *share = (ol_counter_shard *)link;
    total += ol_load_relaxed(&share->balance) + (with_promises ? share->promised : 0);
  }
  // A sum taken while others run can see a subtraction without its addition.
  return total < 0 ? 0 : total;
}

// Raises the peak if need be, and deals out the room below it: half to `needy`, if there is one.
static int64_t settle(ol_sharded_counter *tally, const ol_counter_shard *needy) {
  const int64_t total = sum(tally, false);
  if (total > tally->peak) tally->peak = total;
  const int64_t half = (tally->peak - total) / 2;
  const int64_t each = half && tally->shards.count ? half / (int64_t)tally->shards.count : 0;
  for (ol_link *link = tally->shards.list.first; link; link = link->next) {
    ol_counter_shard *share = (ol_counter_shard *)link;
    const int64_t room = share == needy ? half + each : each;
    ol_store_relaxed(&share->allowance, ol_load_relaxed(&share->balance) + room);
  }
  return total;
}

static void add(ol_sharded_counter *tally, ol_counter_shard *share, int64_t amount) {
  if (share)
    ol_counter_shard_add(share, amount);
  else
    tally->unshared += amount;
  settle(tally, share);
}

void ol_sharded_counter_add_slowly(ol_sharded_counter *tally, int64_t amount) {
  ol_shards_lock(&tally->shards);
  add(tally, obtain_share(tally), amount);
  ol_shards_unlock(&tally->shards);
}

int64_t ol_sharded_counter_read(ol_sharded_counter *tally, int64_t *peak) {
  ol_shards_lock(&tally->shards);
  const int64_t total = sum(tally, false);
  if (peak) *peak = total > tally->peak ? total : tally->peak;
  ol_shards_unlock(&tally->shards);
  return total;
}

void ol_sharded_counter_reset_peak(ol_sharded_counter *tally) {
  ol_shards_lock(&tally->shards);
  tally->peak = 0;
  settle(tally, NULL);
  ol_shards_unlock(&tally->shards);
}

// A thread with no shard counts its promise as in use.
static int64_t *promises_of(ol_sharded_counter *tally, ol_counter_shard *share) {
  return share ? &share->promised : &tally->unshared;
}

bool ol_sharded_counter_reserve(ol_sharded_counter *tally, size_t amount, size_t limit) {
  ol_shards_lock(&tally->shards);
  const bool fits = amount <= limit && (size_t)sum(tally, true) <= limit - amount;
  if (fits) *promises_of(tally, obtain_share(tally)) += (int64_t)amount;
  ol_shards_unlock(&tally->shards);
  return fits;
}

void ol_sharded_counter_end_reservation(ol_sharded_counter *tally, size_t amount, bool kept) {
  ol_shards_lock(&tally->shards);
  ol_counter_shard *share = (ol_counter_shard *)ol_shard_find(&tally->shards);
  if (share && share->promised < (int64_t)amount) share = NULL; // it got its shard since
  *promises_of(tally, share) -= (int64_t)amount;
  if (kept) add(tally, share, (int64_t)amount);
  ol_shards_unlock(&tally->shards);
}
