// Hash tables with linear probing. There are many, so that threads seldom meet at a lock.
#include "pybind/memory/block_table.h"

#include "memory/os/fork.h"
#include "memory/util/compiler.h"

#include <sched.h>
#include <stdlib.h>

enum { TABLE_BITS = 6, SMALLEST_CAPACITY = 16 };

typedef struct table {
  _Alignas(64) atomic_flag is_locked;
  size_t count, capacity; // at most half full; a power of two
  ol_owned_block *slots;
} table;

static table tables[1 << TABLE_BITS];

// A mutex would cost a second locked instruction.
static inline table *lock(table *self) {
  while (atomic_flag_test_and_set_explicit(&self->is_locked, memory_order_acquire)) sched_yield();
  return self;
}

static inline void unlock(table *self) {
  atomic_flag_clear_explicit(&self->is_locked, memory_order_release);
}

static inline uint64_t hash(const void *data) {
  return (uintptr_t)data / OL_DEFAULT_ALIGNMENT * UINT64_C(0x9E3779B97F4A7C15);
}

static inline table *table_for(const void *data) {
  return &tables[hash(data) >> (64 - TABLE_BITS)];
}

static inline size_t first_slot(const table *self, const void *data) {
  return (hash(data) << TABLE_BITS) >> (__builtin_clzll(self->capacity) + 1);
}

// The slot that holds `data`, or the empty one where it belongs.
static inline ol_owned_block *probe(const table *self, const void *data) {
  size_t index = first_slot(self, data);
  while (self->slots[index].block.data && self->slots[index].block.data != data)
    index = (index + 1) & (self->capacity - 1);
  return &self->slots[index];
}

static OL_COLD bool resize(table *self, size_t capacity) {
  ol_owned_block *old = self->slots, *slots = calloc(capacity, sizeof *slots);
  if (!slots) return false;
  const size_t old_capacity = self->capacity;
  self->slots = slots;
  self->capacity = capacity;
  for (size_t i = 0; i < old_capacity; i++)
    if (old[i].block.data) *probe(self, old[i].block.data) = old[i];
  free(old);
  return true;
}

bool ol_block_table_add(const ol_owned_block *owned) {
  table *self = lock(table_for(owned->block.data));
  const bool has_room = 2 * self->count < self->capacity ||
                        resize(self, self->capacity ? 2 * self->capacity : SMALLEST_CAPACITY);
  if (has_room) {
    *probe(self, owned->block.data) = *owned;
    self->count++;
  }
  unlock(self);
  return has_room;
}

// Moves later entries back into the gap, so that no probe stops short of them.
static inline void remove_slot(table *self, size_t gap) {
  const size_t mask = self->capacity - 1;
  for (size_t i = (gap + 1) & mask; self->slots[i].block.data; i = (i + 1) & mask) {
    if (((i - first_slot(self, self->slots[i].block.data)) & mask) < ((i - gap) & mask)) continue;
    self->slots[gap] = self->slots[i];
    gap = i;
  }
  self->slots[gap].block.data = NULL;
  if (16 * --self->count < self->capacity && self->capacity > SMALLEST_CAPACITY)
    resize(self, self->capacity / 2);
}

bool ol_block_table_find(const void *data, bool removes, ol_owned_block *owned) {
  table *self = lock(table_for(data));
  const ol_owned_block *slot = self->count ? probe(self, data) : NULL;
  const bool is_found = slot && slot->block.data;
  if (is_found) *owned = *slot;
  if (is_found && removes) remove_slot(self, (size_t)(slot - self->slots));
  unlock(self);
  return is_found;
}

static void lock_all(void) {
  for (size_t i = 0; i < OL_COUNT_OF(tables); i++) lock(&tables[i]);
}

static void unlock_all(void) {
  for (size_t i = 0; i < OL_COUNT_OF(tables); i++) unlock(&tables[i]);
}

OL_AT_LOAD void guard_tables_at_fork(void) {
  static ol_fork_handler handler = {.prepare = lock_all, .parent = unlock_all, .child = unlock_all};
  ol_fork_register(OL_FORK_OBSERVER, &handler);
}
