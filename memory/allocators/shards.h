// An allocator's lock, and a shard of its state for each thread that uses it. The lock is held
// across fork, so its holder must not call another allocator.
#pragma once

#include "memory/util/compiler.h"
#include "memory/util/list.h"

#include <pthread.h>

// The first member of each thread's state.
typedef struct ol_shard {
  ol_link link;
  struct ol_shard **entry; // in its thread's table
} ol_shard;

typedef struct ol_shards ol_shards;

// Takes over what an ended thread's shard holds. Runs under the lock.
typedef void ol_shard_merger(ol_shards *shards, ol_shard *shard);

struct ol_shards {
  ol_link link;
  size_t slot; // 0 if all slots were taken, and no thread gets a shard
  ol_shard_merger *merge;
  char apart[64]; // every request reads `slot`, while other threads write what follows
  pthread_mutex_t mutex;
  ol_list list;
  size_t count;
};

extern OL_THREAD_LOCAL ol_shard **ol_shard_table;

// With a NULL `merge` it is only a lock.
void ol_shards_init(ol_shards *shards, ol_shard_merger *merge);

// Both merge and free every shard. No other thread may be using `shards`.
void ol_shards_merge_all(ol_shards *shards);
void ol_shards_destroy(ol_shards *shards);

void ol_shards_lock(ol_shards *shards);

static inline void ol_shards_unlock(ol_shards *shards) { pthread_mutex_unlock(&shards->mutex); }

// The calling thread's shard, or NULL if it has none. Needs no lock.
static inline ol_shard *ol_shard_find(const ol_shards *shards) {
  return ol_shard_table[shards->slot];
}

// Likewise, but gives the thread a zeroed one of `size` bytes if it can. Under the lock.
ol_shard *ol_shard_obtain(ol_shards *shards, size_t size);
