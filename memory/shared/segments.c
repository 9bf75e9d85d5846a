#include "memory/shared/segments.h"

#include "memory/core/statistics.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

ol_segment *ol_segments;
static void *by_address;

// Segments that overlap are equal, so a one-byte key finds the segment around it.
static int compare_ranges(const void *left, const void *right) {
  const ol_segment *a = left, *b = right;
  if ((uintptr_t)a->data + a->size <= (uintptr_t)b->data) return -1;
  return (uintptr_t)a->data >= (uintptr_t)b->data + b->size;
}

static void count_reserved(const ol_segment *segment, int sign) {
  ol_gauge_add(&ol_reserved[OL_PLACE_SHARED], sign * (int64_t)segment->size);
  ol_observe(sign > 0 ? OL_EVENT_RESERVE : OL_EVENT_UNRESERVE, ol_place_of(OL_PLACE_SHARED, 0),
             segment, segment->size, NULL);
}

static ol_status map_and_register(ol_segment *segment) {
  void *data = NULL;
  OL_TRY(ol_file_map(&segment->store->file, segment->offset, segment->size, &data));
  segment->data = data;
  if (!tsearch(segment, &by_address, compare_ranges)) {
    munmap(data, segment->size);
    return ol_fail(OL_ERROR_MEMORY, "out of memory for an index of segments");
  }
  segment->next = ol_segments;
  segment->link_here = &ol_segments;
  if (ol_segments) ol_segments->link_here = &segment->next;
  ol_segments = segment->store->mapped[segment->index] = segment;
  segment->store->mapped_count++;
  count_reserved(segment, 1);
  return OL_OK;
}

ol_status ol_segment_map(ol_store *store, uint32_t index, ol_segment **segment) {
  const uint64_t offset = ol_store_segment_offset(store, index);
  *segment = store->mapped[index];
  if (*segment && (*segment)->offset == offset) return OL_OK;
  if (*segment) ol_segment_unmap(*segment); // an earlier one with the same index
  const ol_block_states *states = &store->tables->block_states[index];
  const uint64_t count = states->block_count;
  *segment = calloc(1, sizeof **segment + count * sizeof(uint32_t));
  if (!*segment) return ol_fail(OL_ERROR_MEMORY, "out of memory for a segment");
  **segment =
      (ol_segment){.store = store,
                   .index = index,
                   .offset = offset,
                   .size = states->size,
                   .block_size = states->block_size,
                   .all = count < OL_SEGMENT_BLOCKS ? (UINT64_C(1) << count) - 1 : UINT64_MAX};
  const ol_status status = map_and_register(*segment);
  if (status != OL_OK) free(*segment);
  return status;
}

void ol_segment_unmap(ol_segment *segment) {
  if (segment->bin) ol_list_remove(segment->bin, &segment->link);
  *segment->link_here = segment->next;
  if (segment->next) segment->next->link_here = segment->link_here;
  segment->store->mapped[segment->index] = NULL;
  segment->store->mapped_count--;
  tdelete(segment, &by_address, compare_ranges);
  count_reserved(segment, -1);
  munmap(segment->data, segment->size);
  free(segment);
}

ol_segment *ol_segment_holding(const void *address) {
  const ol_segment key = {.data = (char *)address, .size = 1};
  ol_segment *const *found = tfind(&key, &by_address, compare_ranges);
  if (!found) return NULL;
  const uint32_t block = ol_segment_block_at(*found, address);
  return block < OL_SEGMENT_BLOCKS && ((*found)->held >> block & 1) ? *found : NULL;
}

static ol_block_states *states_of(const ol_segment *segment) {
  return &segment->store->tables->block_states[segment->index];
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
