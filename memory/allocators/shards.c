#include "memory/allocators/shards.h"

#include "memory/allocators/decorator.h"
#include "memory/core/thread_state.h"
#include "memory/os/fork.h"
#include "memory/os/pages.h"

#include <string.h>

enum { CACHE_LINE = 64, SPINS = 200 };

static ol_shard *no_shards[OL_SHARD_SLOTS]; // never written; spares the hot path a test for NULL
OL_THREAD_LOCAL ol_shard **ol_shard_table = no_shards;

// Taken before any allocator's own lock.
static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static ol_list registry;
static ol_shards *owners[OL_SHARD_SLOTS];

static void destroy_shard(ol_shards *shards, ol_shard *shard) {
  shards->merge(shards, shard);
  ol_list_remove(&shards->list, &shard->link);
  shards->count--;
  *shard->entry = NULL;
  ol_aligned_free(shard);
}

static void merge_ended_thread(ol_thread *thread) {
  ol_shard **table = thread->shards;
  ol_shard_table = no_shards;
  pthread_mutex_lock(&registry_lock);
  for (size_t slot = 1; slot < OL_SHARD_SLOTS; slot++) {
    if (!table[slot]) continue;
    ol_shards_lock(owners[slot]);
    destroy_shard(owners[slot], table[slot]);
    ol_shards_unlock(owners[slot]);
  }
  pthread_mutex_unlock(&registry_lock);
}

static size_t claim_slot(ol_shards *shards) {
  for (size_t slot = 1; slot < OL_SHARD_SLOTS; slot++) {
    if (owners[slot]) continue;
    owners[slot] = shards;
    return slot;
  }
  return 0;
}

void ol_shards_init(ol_shards *shards, ol_shard_merger *merge) {
  *shards = (ol_shards){.merge = merge};
  pthread_mutex_init(&shards->mutex, NULL);
  pthread_mutex_lock(&registry_lock);
  if (merge) shards->slot = claim_slot(shards);
  ol_list_push(&registry, &shards->link);
  pthread_mutex_unlock(&registry_lock);
}

static void destroy_all_but(ol_shards *shards, const ol_shard *spared) {
  for (ol_link *link = shards->list.first, *next = NULL; link; link = next) {
    next = link->next;
    if ((ol_shard *)link != spared) destroy_shard(shards, (ol_shard *)link);
  }
}

// The registry's lock keeps threads that end from merging their own shards meanwhile.
void ol_shards_merge_all(ol_shards *shards) {
  pthread_mutex_lock(&registry_lock);
  destroy_all_but(shards, NULL);
  pthread_mutex_unlock(&registry_lock);
}

void ol_shards_destroy(ol_shards *shards) {
  ol_shards_merge_all(shards);
  pthread_mutex_lock(&registry_lock);
  owners[shards->slot] = NULL;
  ol_list_remove(&registry, &shards->link);
  pthread_mutex_unlock(&registry_lock);
  pthread_mutex_destroy(&shards->mutex);
}

// These locks are mostly held for less time than it takes to fall asleep.
void ol_shards_lock(ol_shards *shards) {
  for (int spin = 0; spin < SPINS; spin++) {
    if (OL_LIKELY(pthread_mutex_trylock(&shards->mutex) == 0)) return;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  pthread_mutex_lock(&shards->mutex);
}

ol_shard *ol_shard_obtain(ol_shards *shards, size_t size) {
  ol_shard *shard = ol_shard_find(shards);
  ol_thread *thread = shard || !shards->slot ? NULL : ol_thread_current();
  if (!thread) return shard;
  thread->merge_shards = merge_ended_thread;
  ol_shard_table = thread->shards;
  shard = ol_aligned_alloc(CACHE_LINE, ol_round_up(size, CACHE_LINE));
  if (!shard) return NULL;
  memset(shard, 0, size);
  shard->entry = &ol_shard_table[shards->slot];
  *shard->entry = shard;
  ol_list_push(&shards->list, &shard->link);
  shards->count++;
  return shard;
}

static void lock_all(void) {
  pthread_mutex_lock(&registry_lock);
  for (ol_link *link = registry.first; link; link = link->next) ol_shards_lock((ol_shards *)link);
}

static void unlock_all(void) {
  for (ol_link *link = registry.first; link; link = link->next) ol_shards_unlock((ol_shards *)link);
  pthread_mutex_unlock(&registry_lock);
}

// A shard is whole after each single store of its thread, so one whose thread is gone can be
// merged like any other.
static void reset_in_child(void) {
  for (size_t slot = 1; slot < OL_SHARD_SLOTS; slot++)
    if (owners[slot]) destroy_all_but(owners[slot], ol_shard_table[slot]);
  unlock_all();
}

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {
      .prepare = lock_all, .parent = unlock_all, .child = reset_in_child};
  ol_fork_register(OL_FORK_ALLOCATORS, &handler);
}
