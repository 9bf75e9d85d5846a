#include "memory/shared/segments.h"

#include "memory/core/statistics.h"

#include <stdlib.h>
#include <sys/mman.h>

ol_segment *ol_segments;
static ol_interval *by_address;

static void count_reserved(const ol_segment *segment, int sign) {
  ol_gauge_add(&ol_reserved[OL_PLACE_SHARED], sign * (int64_t)segment->size);
  ol_observe(sign > 0 ? OL_EVENT_RESERVE : OL_EVENT_UNRESERVE, ol_place_of(OL_PLACE_SHARED, 0),
             segment, segment->size, NULL);
}

bool ol_segment_exists(const ol_segment *segment) {
  const ol_extent *extent = &segment->store->tables->extents[segment->ownership.index];
  return extent->ownership && extent->serial == segment->serial;
}

// If the row is reused meanwhile, the serial that was read first marks the result as stale.
ol_status ol_segment_map(ol_store *store, uint32_t index, ol_segment **segment) {
  const ol_extent *extent = &store->tables->extents[index];
  const uint64_t serial = extent->serial;
  *segment = store->mapped[index];
  if (*segment && (*segment)->serial == serial) return OL_OK;
  if (*segment) ol_segment_unmap(*segment);
  const uint64_t all = ol_all_blocks(extent), size = extent->size;
  void *data = NULL;
  OL_TRY(ol_file_map(&store->file, extent->offset, size, &data));
  *segment = calloc(1, sizeof **segment + (size_t)__builtin_popcountll(all) * sizeof(uint32_t));
  if (!*segment) {
    munmap(data, size);
    return ol_fail(OL_ERROR_MEMORY, "out of memory for a segment of shared memory");
  }
  **segment = (ol_segment){.addresses = {(uintptr_t)data, (uintptr_t)data + size},
                           .store = store,
                           .ownership.index = index,
                           .serial = serial,
                           .data = data,
                           .size = size,
                           .block_size = extent->block_size,
                           .all = all,
                           .next = ol_segments,
                           .link_here = &ol_segments};
  ol_intervals_add(&by_address, &(*segment)->addresses);
  if (ol_segments) ol_segments->link_here = &(*segment)->next;
  ol_segments = store->mapped[index] = *segment;
  store->mapped_count++;
  count_reserved(*segment, 1);
  return OL_OK;
}

void ol_segment_move(ol_segment *segment, ol_bin *bin) {
  const size_t count = (size_t)__builtin_popcountll(segment->all);
  if (segment->bin) {
    ol_list_remove(&segment->bin->segments, &segment->link);
    segment->bin->block_count -= count;
  }
  segment->bin = bin;
  if (!bin) return;
  ol_list_push(&bin->segments, &segment->link);
  bin->block_count += count;
}

void ol_segment_unmap(ol_segment *segment) {
  ol_segment_move(segment, NULL);
  *segment->link_here = segment->next;
  if (segment->next) segment->next->link_here = segment->link_here;
  segment->store->mapped[segment->ownership.index] = NULL;
  segment->store->mapped_count--;
  ol_intervals_remove(&by_address, &segment->addresses);
  count_reserved(segment, -1);
  munmap(segment->data, segment->size);
  free(segment);
}

ol_segment *ol_segment_holding(const void *address) {
  char *found = (char *)ol_intervals_at(by_address, address);
  if (!found) return NULL;
  ol_segment *segment = (ol_segment *)(found - offsetof(ol_segment, addresses));
  const uint32_t block = ol_segment_block_at(segment, address);
  return block < OL_SEGMENT_BLOCKS && (segment->held >> block & 1) ? segment : NULL;
}

static ol_block_states *states_of(const ol_segment *segment) {
  return &segment->store->tables->block_states[segment->ownership.index];
}

static void publish(ol_segment *segment, uint64_t held) {
  const int slot = segment->store->self.slot;
  segment->held = held;
  segment->unused_rounds = 0;
  if (slot != OL_NOBODY) states_of(segment)->holds[slot] = held;
}

void ol_segment_hold(ol_segment *segment, uint32_t block) {
  if (segment->uses[block]++ == 0) publish(segment, segment->held | UINT64_C(1) << block);
}

void ol_segment_release(ol_segment *segment, uint32_t block) {
  if (--segment->uses[block] == 0) publish(segment, segment->held & ~(UINT64_C(1) << block));
}

void ol_segment_hold_for_child(const ol_segment *segment) {
  states_of(segment)->holds[segment->store->child.slot] |= segment->held;
  states_of(segment)->transfers++;
}
