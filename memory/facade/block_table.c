// Address maps. There are many, so that threads seldom meet at a lock.
#include "memory/facade/block_table.h"

#include "memory/core/object_cache.h"
#include "memory/os/fork.h"
#include "memory/os/wait.h"
#include "memory/util/address_map.h"
#include "memory/util/arithmetic.h"

typedef struct table {
  _Alignas(64) atomic_flag is_locked;
  ol_address_map blocks;
} table;

static table tables[64];

// A mutex would cost a second locked instruction.
static inline table *lock(table *self) {
  int64_t start = 0;
  while (atomic_flag_test_and_set_explicit(&self->is_locked, memory_order_acquire))
    ol_back_off(&start);
  return self;
}

static inline void unlock(table *self) {
  atomic_flag_clear_explicit(&self->is_locked, memory_order_release);
}

// By the middle bits of the hash, since each map uses the high ones.
static inline table *table_for(const void *data) {
  return &tables[(ol_hash((uintptr_t)data) >> 24) % OL_COUNT_OF(tables)];
}

bool ol_block_table_add(const ol_owned_block *owned) {
  ol_owned_block *entry = ol_object_allocate(sizeof *entry);
  if (!entry) return false;
  *entry = *owned;
  table *self = lock(table_for(owned->block.data));
  const bool is_added = ol_address_map_add(&self->blocks, owned->block.data, entry);
  unlock(self);
  if (!is_added) ol_object_free(entry, sizeof *entry);
  return is_added;
}

bool ol_block_table_find(const void *data, bool removes, ol_owned_block *owned) {
  table *self = lock(table_for(data));
  ol_owned_block *entry = removes ? ol_address_map_remove(&self->blocks, data)
                                  : ol_address_map_find(&self->blocks, data);
  if (entry) *owned = *entry;
  unlock(self);
  if (entry && removes) ol_object_free(entry, sizeof *entry);
  return entry != NULL;
}

static void lock_all(void) {
  for (size_t i = 0; i < OL_COUNT_OF(tables); i++) lock(&tables[i]);
}

static void unlock_all(void) {
  for (size_t i = 0; i < OL_COUNT_OF(tables); i++) unlock(&tables[i]);
}

OL_AT_LOAD void register_fork_handler(void) {
  static ol_fork_handler handler = {.prepare = lock_all, .parent = unlock_all, .child = unlock_all};
  ol_fork_register(OL_FORK_OBSERVER, &handler);
}
