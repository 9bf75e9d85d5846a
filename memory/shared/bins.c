#include "memory/shared/bins.h"

#include "memory/allocators/decorator.h"
#include "memory/os/pages.h"
#include "memory/util/bitmap.h"

#include <string.h>

enum {
  PRECISION = 3, // eight classes for each doubling
  CLASS_COUNT = 64 << PRECISION,
  SMALLEST_SLAB = 16 << 10,
  LARGEST_SLAB = 16 << 20,
  LARGE_BLOCK = 256 << 10, // may be served from up to twice its size
  SEARCH_LENGTH = 256,
  ROUNDS_BEFORE_EXPIRY = 10,
  FREE_CACHE = 64 << 20, // unused bytes that never count as too many
};

typedef struct bin {
  ol_list segments; // first, so that a segment's `bin` points here too
  size_t block_count;
} bin;

static bin bins[CLASS_COUNT];

static size_t class_of(size_t size) {
  return ol_log_scale((size - 1) / OL_SHARED_GRAIN, PRECISION);
}

// The largest size of its class, short of wasting more than a huge page.
static size_t block_size_for(size_t size) {
  const size_t step = ((size_t)1 << (63 - __builtin_clzll((size - 1) | 1))) >> PRECISION;
  return ol_round_up(size, OL_MIN(OL_MAX(step, OL_SHARED_GRAIN), OL_HUGE_PAGE));
}

static bool has_idle_block(ol_segment *segment) {
  if (!segment->idle && segment->held != segment->all)
    segment->idle = segment->all & ~ol_store_busy_blocks(segment->store, segment->index);
  return segment->idle != 0;
}

static void move_to_front(ol_segment *segment) {
  ol_list_remove(segment->bin, &segment->link);
  ol_list_push(segment->bin, &segment->link);
}

// Looks at the front, and then at those that have waited longest. Each one it looks at goes to the
// front, so short searches still reach every segment in time.
static ol_segment *search(ol_list *list, size_t size) {
  ol_segment *const first = (ol_segment *)list->first, *segment = first;
  for (int step = 0; segment && step < SEARCH_LENGTH; step++) {
    if (segment->block_size >= size && has_idle_block(segment)) return segment;
    segment = (ol_segment *)list->last;
    if (segment == first) break;
    move_to_front(segment);
  }
  return NULL;
}

ol_segment *ol_bins_find(size_t size) {
  const size_t first = class_of(size), last = size < LARGE_BLOCK ? first : class_of(2 * size);
  ol_segment *found = NULL;
  for (size_t i = first; !found && i <= last; i++) found = search(&bins[i].segments, size);
  return found;
}

// Slabs grow with their class, so a few blocks take little memory and many take few mappings.
static size_t blocks_per_slab(const bin *self, size_t block_size) {
  const size_t wanted = OL_MAX(SMALLEST_SLAB / block_size, self->block_count / 16);
  return OL_MAX(1, OL_MIN(OL_MIN(wanted, OL_SEGMENT_BLOCKS), LARGEST_SLAB / block_size));
}

ol_status ol_bins_add(ol_store *store, size_t size, ol_segment **segment) {
  bin *self = &bins[class_of(size)];
  const size_t block_size = block_size_for(size), count = blocks_per_slab(self, block_size);
  uint32_t index = 0;
  OL_TRY(ol_store_add_segment(store, ol_round_up(count * block_size, ol_page_size()), block_size,
                              count, &index));
  const ol_status status = ol_segment_map(store, index, segment);
  if (status != OL_OK) {
    ol_store_remove_segment(store, index);
    return status;
  }
  ol_file_populate((*segment)->data, (*segment)->size);
  (*segment)->idle = (*segment)->pristine = (*segment)->all;
  (*segment)->bin = &self->segments;
  ol_list_push(&self->segments, &(*segment)->link);
  self->block_count += count;
  return OL_OK;
}

void ol_bins_on_release(ol_segment *segment) {
  if (segment->bin && has_idle_block(segment)) move_to_front(segment);
}

static bool is_unused(const ol_segment *segment) {
  return !segment->held && !(segment->bin && ol_store_busy_blocks(segment->store, segment->index));
}

static void destroy_segment(ol_segment *segment) {
  if (segment->bin) {
    ((bin *)segment->bin)->block_count -= (size_t)__builtin_popcountll(segment->all);
    ol_store_remove_segment(segment->store, segment->index);
  }
  ol_segment_unmap(segment);
}

// Another process's segment costs only addresses here, so it stays mapped while it exists.
static bool has_expired(ol_segment *segment) {
  if (!segment->bin)
    return ol_store_segment_offset(segment->store, segment->index) != segment->offset;
  segment->unused_rounds = is_unused(segment) ? segment->unused_rounds + 1 : 0;
  return segment->unused_rounds > ROUNDS_BEFORE_EXPIRY;
}

void ol_bins_purge(bool everything) {
  for (ol_segment *segment = ol_segments, *next = NULL; segment; segment = next) {
    next = segment->next;
    if (everything ? is_unused(segment) : has_expired(segment)) destroy_segment(segment);
  }
}

void ol_bins_make_room(size_t size) {
  size_t used = size, unused = 0;
  for (const ol_segment *segment = ol_segments; segment; segment = segment->next)
    if (segment->bin) *(is_unused(segment) ? &unused : &used) += segment->size;
  for (ol_segment *segment = ol_segments, *next = NULL; segment; segment = next) {
    next = segment->next;
    if (unused <= used + FREE_CACHE) break;
    if (!segment->bin || !is_unused(segment)) continue;
    unused -= OL_MIN(unused, segment->size);
    destroy_segment(segment);
  }
}

void ol_bins_reset_in_child(void) {
  if (!ol_segments) return;
  memset(bins, 0, sizeof bins);
  for (ol_segment *segment = ol_segments; segment; segment = segment->next) segment->bin = NULL;
  ol_bins_purge(true);
}
