// Which processes are members of a store, and how the others learn that one has died.
#include "memory/shared/tokens.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PID_UNKNOWN = -1 }; // of a child that is being forked

// The caller has locked the slot, so its member is dead and nobody else is doing the same.
static void clear_slot(ol_store *store, int slot) {
  if (!store->tables->pids[slot]) return;
  ol_tokens_cancel(store, slot);
  ol_store_release_slot(store, slot);
  store->tables->pids[slot] = 0;
}

static bool take_slot(ol_store *store, int pid, ol_membership *membership) {
  int slot = OL_NOBODY + 1;
  ol_byte_lock *lock = ol_byte_lock_create(&store->file, &slot, OL_MAX_MEMBERS - 1);
  if (!lock) return false;
  clear_slot(store, slot);
  uint32_t last = store->tables->last_member;
  while (last < (uint32_t)slot &&
         !atomic_compare_exchange_weak(&store->tables->last_member, &last, (uint32_t)slot)) {
  }
  store->tables->pids[slot] = pid;
  *membership = (ol_membership){slot, lock};
  return true;
}

static ol_status map_tables(ol_store *store) {
  void *tables = NULL;
  if (!store->mapped) store->mapped = calloc(OL_MAX_SEGMENTS, sizeof(void *));
  if (!store->mapped) return ol_fail(OL_ERROR_MEMORY, "out of memory for a table of segments");
  OL_TRY(ol_file_commit(&store->file, 0, offsetof(ol_tables, extents)));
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
  ol_byte_lock_hide_from_children(store->self.lock);
  return OL_OK;
}

void ol_store_reserve_child_slot(ol_store *store) { take_slot(store, PID_UNKNOWN, &store->child); }

void ol_store_resume_in_parent(ol_store *store) {
  ol_byte_lock_release(store->child.lock);
  store->child = (ol_membership){0};
}

void ol_store_resume_in_child(ol_store *store) {
  store->self = store->child;
  store->child = (ol_membership){0};
  if (!store->self.lock) return;
  ol_byte_lock_hide_from_children(store->self.lock);
  store->tables->pids[store->self.slot] = getpid();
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
  ol_byte_lock_release(store->self.lock);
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

// A slot that can be locked has no live member.
void ol_store_reap(ol_store *store) {
  for (int slot = OL_NOBODY + 1; slot <= (int)store->tables->last_member; slot++) {
    if (!store->tables->pids[slot] || slot == store->self.slot) continue;
    ol_byte_lock *lock = ol_byte_lock_create(&store->file, &(int){slot}, slot);
    if (lock) clear_slot(store, slot);
    ol_byte_lock_release(lock);
  }
  ol_store_remove_orphans(store);
}
