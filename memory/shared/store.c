#include "memory/shared/store.h"

#include "memory/allocators/decorator.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
  OFFSET_GRAIN = 1 << 16, // the largest page size
  OWNER_MASK = 1023,
  IS_READY = 1024, // the segment is neither being added nor being removed
  UNBORN = -1,     // the pid of a child that is being forked
};

_Static_assert((int)OL_MAX_MEMBERS <= (int)OWNER_MASK, "a segment's entry must hold its owner");

static uint64_t offset_in(uint64_t entry) { return entry / OFFSET_GRAIN * OFFSET_GRAIN; }

static uint64_t with_owner(uint64_t entry, int slot) {
  return (entry & ~(uint64_t)OWNER_MASK) | (uint64_t)slot;
}

static uint64_t states_offset(uint32_t index) {
  return offsetof(ol_tables, block_states) + index * sizeof(ol_block_states);
}

static void raise_to(_Atomic uint32_t *mark, uint32_t value) {
  uint32_t old = *mark;
  while (old < value && !atomic_compare_exchange_weak(mark, &old, value)) {
  }
}

// The caller has locked the slot, so its member is dead and nobody else is doing the same.
static void clear_slot(ol_tables *tables, int slot) {
  for (uint32_t index = 0; tables->pids[slot] && index < tables->segment_count; index++) {
    const uint64_t entry = tables->segments[index];
    if (entry & IS_READY) tables->block_states[index].holds[slot] = 0;
    if (entry && (int)(entry & OWNER_MASK) == slot)
      tables->segments[index] = with_owner(entry, OL_NOBODY);
  }
  tables->pids[slot] = 0;
}

static bool take_slot(ol_store *store, int pid, ol_membership *membership) {
  int slot = OL_NOBODY + 1;
  ol_file_lock *lock = ol_file_lock_byte(&store->file, &slot, OL_MAX_MEMBERS - 1);
  if (!lock) return false;
  clear_slot(store->tables, slot);
  raise_to(&store->tables->last_member, (uint32_t)slot);
  store->tables->pids[slot] = pid;
  *membership = (ol_membership){slot, lock};
  return true;
}

static ol_status map_tables(ol_store *store) {
  void *tables = NULL;
  if (!store->mapped) store->mapped = calloc(OL_MAX_SEGMENTS, sizeof(void *));
  if (!store->mapped) return ol_fail(OL_ERROR_MEMORY, "out of memory for a table of segments");
  // The last byte sets the file's size. Tokens and block_states are committed as they are needed.
  OL_TRY(ol_file_commit(&store->file, sizeof(ol_tables) - 1, 1));
  OL_TRY(ol_file_commit(&store->file, 0, offsetof(ol_tables, tokens)));
  OL_TRY(ol_file_map(&store->file, 0, sizeof(ol_tables), &tables));
  ol_file_exclude_from_dumps(tables, sizeof(ol_tables));
  store->tables = tables;
  return OL_OK;
}

ol_status ol_store_join(ol_store *store) {
  if (store->self.lock) return OL_OK;
  if (!store->tables) OL_TRY(map_tables(store));
  if (!take_slot(store, getpid(), &store->self))
    return ol_fail(OL_ERROR_RUNTIME, "can't join the processes that share memory: %s",
                   errno == EAGAIN ? "there are too many of them" : strerror(errno));
  ol_file_lock_hide_from_children(store->self.lock);
  return OL_OK;
}

void ol_store_reserve_child_slot(ol_store *store) { take_slot(store, UNBORN, &store->child); }

void ol_store_resume_in_parent(ol_store *store) {
  ol_file_lock_release(store->child.lock);
  store->child = (ol_membership){0};
}

void ol_store_resume_in_child(ol_store *store) {
  store->self = store->child;
  store->child = (ol_membership){0};
  if (!store->self.lock) return;
  ol_file_lock_hide_from_children(store->self.lock);
  store->tables->pids[store->self.slot] = getpid();
}

bool ol_store_has_segments(const ol_store *store) {
  const ol_tables *tables = store->tables;
  for (uint32_t index = 0; index < tables->segment_count; index++)
    if (tables->segments[index]) return true;
  return false;
}

// Leaves first and looks second, since a sender adds a segment first and looks for members second.
static bool leave_if_empty(ol_store *store) {
  _Atomic int32_t *pid = &store->tables->pids[store->self.slot];
  *pid = 0;
  if (!ol_store_has_segments(store)) return true;
  *pid = getpid();
  return false;
}

bool ol_store_close_if_empty(ol_store *store) {
  if (store->mapped_count) return false;
  if (store->self.lock && (ol_store_has_segments(store) || !leave_if_empty(store))) return false;
  ol_file_lock_release(store->self.lock);
  if (store->tables) munmap(store->tables, sizeof(ol_tables));
  ol_file_close(&store->file);
  free((void *)store->mapped);
  free(store);
  return true;
}

bool ol_store_has_member(const ol_store *store, int pid) {
  for (int slot = OL_NOBODY + 1; slot <= (int)store->tables->last_member; slot++)
    if (store->tables->pids[slot] == pid) return true;
  return false;
}

static void reap_if_dead(ol_store *store, int slot) {
  if (!store->tables->pids[slot] || ol_file_is_locked(&store->file, slot)) return;
  ol_file_lock *lock = ol_file_lock_byte(&store->file, &slot, slot);
  if (lock) clear_slot(store->tables, slot);
  ol_file_lock_release(lock);
}

static void remove_if_abandoned(ol_store *store, uint32_t index) {
  _Atomic uint64_t *place = &store->tables->segments[index];
  uint64_t entry = *place;
  if (!entry || (entry & OWNER_MASK) != OL_NOBODY) return;
  if ((entry & IS_READY) && ol_store_busy_blocks(store, index)) return;
  if (atomic_compare_exchange_strong(place, &entry, with_owner(entry, store->self.slot)))
    ol_store_remove_segment(store, index);
}

void ol_store_reap(ol_store *store) {
  for (int slot = OL_NOBODY + 1; slot <= (int)store->tables->last_member; slot++)
    reap_if_dead(store, slot);
  for (uint32_t index = 0; index < store->tables->segment_count; index++)
    remove_if_abandoned(store, index);
}

// Reuses the entries that have been used before, so that walks over the table stay short.
static bool claim_entry(ol_store *store, uint64_t entry, uint32_t *index) {
  ol_tables *tables = store->tables;
  const uint32_t count = tables->segment_count;
  for (uint32_t step = 0; step < OL_MAX_SEGMENTS; step++) {
    uint64_t none = 0;
    *index = step < count ? (store->segment_hint + step) % count : step;
    if (tables->segments[*index]) continue;
    raise_to(&tables->segment_count, *index + 1);
    store->segment_hint = *index;
    if (atomic_compare_exchange_strong(&tables->segments[*index], &none, entry)) return true;
  }
  return false;
}

ol_status ol_store_add_segment(ol_store *store, size_t size, size_t block_size, size_t block_count,
                               uint32_t *index) {
  ol_tables *tables = store->tables;
  OL_TRY(ol_file_check_room(size));
  const uint64_t offset = ol_round_up(sizeof *tables, OFFSET_GRAIN) +
                          atomic_fetch_add(&tables->bytes_carved, ol_round_up(size, OFFSET_GRAIN));
  if (!claim_entry(store, with_owner(offset, store->self.slot), index))
    return ol_fail(OL_ERROR_MEMORY, "shared memory is full: all its %d segments are in use",
                   OL_MAX_SEGMENTS);
  ol_block_states *states = &tables->block_states[*index];
  ol_status status = ol_file_commit(&store->file, states_offset(*index), sizeof *states);
  if (status == OL_OK) {
    states->size = size;
    states->block_size = block_size;
    states->block_count = block_count;
    status = ol_file_commit(&store->file, offset, size);
  }
  if (status == OL_OK)
    tables->segments[*index] |= IS_READY;
  else
    ol_store_remove_segment(store, *index);
  return status;
}

// Each step can be repeated by whoever reaps a member that died halfway. A member that has lost
// its descriptor leaves the rest to the others in the same way.
void ol_store_remove_segment(ol_store *store, uint32_t index) {
  _Atomic uint64_t *entry = &store->tables->segments[index];
  const uint64_t offset = offset_in(*entry);
  *entry = with_owner(offset, store->self.slot);
  ol_block_states *states = &store->tables->block_states[index];
  const bool is_gone = ol_file_discard(&store->file, offset, states->size) &&
                       ol_file_discard(&store->file, states_offset(index), sizeof *states);
  *entry = is_gone ? 0 : with_owner(offset, OL_NOBODY);
}

uint64_t ol_store_segment_offset(const ol_store *store, uint32_t index) {
  return offset_in(store->tables->segments[index]);
}

// A redeemed token becomes a hold, so the tokens are read first. A hold that is passed on could
// slip behind the reader, which `transfers` reveals.
uint64_t ol_store_busy_blocks(const ol_store *store, uint32_t index) {
  const ol_block_states *states = &store->tables->block_states[index];
  uint64_t busy = 0, transfers = 0;
  do {
    transfers = states->transfers;
    busy = 0;
    for (uint64_t block = states->block_count; block-- > 0;)
      busy |= (uint64_t)(states->tokens[block] != 0) << block;
    for (uint32_t slot = store->tables->last_member + 1; slot-- > 0;) busy |= states->holds[slot];
  } while (transfers != states->transfers);
  return busy;
}
