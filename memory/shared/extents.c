// A store's table of segments: where each lies in the file, and which member owns it.
//
// Take a worker that needs a segment and is killed. Under the file's lock it takes a free row and
// the first gap in the file that fits, and writes its slot into the row's `ownership`. It commits
// the pages, and only then sets IS_READY. Whoever finds it dead clears the slot in that word, which
// makes the segment an orphan. Another member may take a ready orphan over. One with no busy block
// is removed. Each step is one atomic write, so a kill between any two leaves a state that is
// valid.
#include "memory/os/pages.h"
#include "memory/shared/store.h"
#include "memory/util/arithmetic.h"

#include <stddef.h>

// The fields of ol_extent's `ownership`.
enum {
  OWNER_MASK = 1023,
  IS_READY = 1024, // the segment is neither being added nor being removed
  SERIAL_SHIFT = 11,
};

_Static_assert((int)OL_MAX_MEMBERS <= (int)OWNER_MASK, "`ownership` must hold any slot");

static int owner_in(uint64_t word) { return (int)(word & OWNER_MASK); }
static uint64_t orphaned(uint64_t word) { return word & ~(uint64_t)OWNER_MASK; }

static uint64_t new_ownership(ol_store *store) {
  assert(store->self.slot != OL_NOBODY);
  return ++store->tables->last_serial << SERIAL_SHIFT | (uint64_t)store->self.slot;
}

static bool change_ownership(ol_store *store, ol_ownership from, uint64_t to) {
  return atomic_compare_exchange_strong(&store->tables->extents[from.index].ownership, &from.word,
                                        to);
}

static uint64_t states_offset(uint32_t index) {
  return offsetof(ol_tables, block_states) + index * sizeof(ol_block_states);
}

// Under the file's lock.
static ol_status find_free_row(ol_store *store, uint32_t *index) {
  ol_tables *tables = store->tables;
  // Under a low RLIMIT_FSIZE, a full table would leave no offsets for the segments.
  const uint64_t affordable = ol_file_size_limit() / 16 / sizeof(ol_block_states);
  if (!tables->segment_capacity)
    tables->segment_capacity = (uint32_t)OL_MIN(affordable + 1, OL_MAX_SEGMENTS);
  for (*index = 0; *index < tables->segment_count; ++*index)
    if (!tables->extents[*index].ownership) return OL_OK;
  if (*index == tables->segment_capacity)
    return ol_fail(OL_ERROR_MEMORY, "shared memory is full: all its %u segments are in use",
                   *index);
  OL_TRY(ol_file_commit(&store->file, offsetof(ol_tables, extents) + *index * sizeof(ol_extent),
                        sizeof(ol_extent)));
  tables->segment_count++;
  return OL_OK;
}

// Under the file's lock. Links the row into the first gap of `size` bytes. Removal takes no lock,
// so free rows, this one among them, are unlinked here.
static void place_row(ol_tables *tables, uint32_t index, size_t size) {
  assert(index < tables->segment_count && !tables->extents[index].ownership);
  for (_Atomic uint32_t *link = &tables->first_extent; *link;) {
    ol_extent *extent = &tables->extents[*link - 1];
    if (extent->ownership)
      link = &extent->next;
    else
      *link = extent->next;
  }
  uint64_t offset = ol_round_up(states_offset(tables->segment_capacity), ol_page_size());
  _Atomic uint32_t *link = &tables->first_extent;
  while (*link && tables->extents[*link - 1].offset - offset < size) {
    ol_extent *extent = &tables->extents[*link - 1];
    offset = extent->offset + extent->size;
    link = &extent->next;
  }
  ol_extent *row = &tables->extents[index];
  row->offset = offset;
  row->size = size;
  row->next = *link;
  *link = index + 1;
}

ol_status ol_store_add_segment(ol_store *store, size_t size, size_t block_size,
                               uint32_t block_count, ol_ownership *ownership) {
  int lock = -1;
  OL_TRY(ol_file_check_room(size));
  OL_TRY(ol_file_lock(&store->file, &lock));
  ol_status status = find_free_row(store, &ownership->index);
  ol_extent *extent = store->tables->extents + ownership->index;
  if (status == OL_OK) {
    place_row(store->tables, ownership->index, size);
    extent->block_size = block_size;
    extent->block_count = block_count;
    extent->ownership = extent->serial = ownership->word = new_ownership(store);
  }
  ol_file_unlock(lock);
  if (status != OL_OK) return status;
  status = ol_file_commit(&store->file, states_offset(ownership->index), sizeof(ol_block_states));
  if (status == OL_OK) status = ol_file_commit(&store->file, extent->offset, size);
  if (status == OL_OK)
    extent->ownership = ownership->word |= IS_READY;
  else
    ol_store_remove_segment(store, *ownership);
  return status;
}

// The old owner may be handing out a block at this moment. It publishes its hold and then checks
// its ownership, while the new owner takes over and then reads the holds, so one sees the other.
bool ol_store_take_segment(ol_store *store, size_t size, ol_ownership *ownership) {
  for (uint32_t index = 0; index < store->tables->segment_count; index++) {
    const ol_extent *extent = &store->tables->extents[index];
    const ol_ownership old = {index, extent->ownership};
    if (!(old.word & IS_READY) || owner_in(old.word) == store->self.slot ||
        extent->block_size < size || extent->block_size / 2 > size ||
        ol_store_busy_blocks(store, index) == ol_all_blocks(extent))
      continue;
    *ownership = (ol_ownership){index, new_ownership(store) | IS_READY};
    if (change_ownership(store, old, ownership->word)) return true;
  }
  return false;
}

// If this member dies halfway, or has lost its descriptor, the segment is an orphan, and another
// member repeats the steps.
void ol_store_remove_segment(ol_store *store, ol_ownership ownership) {
  ol_extent *extent = &store->tables->extents[ownership.index];
  const uint64_t removing = new_ownership(store);
  if (!change_ownership(store, ownership, removing)) return;
  const bool is_gone =
      ol_file_discard(&store->file, extent->offset, extent->size) &&
      ol_file_discard(&store->file, states_offset(ownership.index), sizeof(ol_block_states));
  extent->ownership = is_gone ? 0 : orphaned(removing);
}

void ol_store_abandon_segment(ol_store *store, ol_ownership ownership) {
  change_ownership(store, ownership, orphaned(ownership.word));
}

void ol_store_release_slot(ol_store *store, int slot) {
  for (uint32_t index = 0; index < store->tables->segment_count; index++) {
    const uint64_t word = store->tables->extents[index].ownership;
    if (word & IS_READY) store->tables->block_states[index].holds[slot] = 0;
    if (owner_in(word) == slot) ol_store_abandon_segment(store, (ol_ownership){index, word});
  }
}

void ol_store_remove_orphans(ol_store *store) {
  for (uint32_t index = 0; index < store->tables->segment_count; index++) {
    const uint64_t word = store->tables->extents[index].ownership;
    if (word && owner_in(word) == OL_NOBODY &&
        !(word & IS_READY && ol_store_busy_blocks(store, index)))
      ol_store_remove_segment(store, (ol_ownership){index, word});
  }
}

bool ol_store_has_segments(const ol_store *store) {
  for (uint32_t index = 0; index < store->tables->segment_count; index++)
    if (store->tables->extents[index].ownership) return true;
  return false;
}

// A redeemed token becomes a hold, so the tokens are read first. A hold that is passed on could
// slip behind the reader, which `transfers` reveals.
uint64_t ol_store_busy_blocks(const ol_store *store, uint32_t index) {
  const ol_block_states *states = &store->tables->block_states[index];
  uint64_t busy = 0, transfers = 0;
  do {
    transfers = states->transfers;
    busy = 0;
    for (uint32_t block = store->tables->extents[index].block_count; block-- > 0;)
      busy |= (uint64_t)(states->tokens[block] != 0) << block;
    for (uint32_t slot = store->tables->last_member + 1; slot-- > 0;) busy |= states->holds[slot];
  } while (transfers != states->transfers);
  return busy;
}
