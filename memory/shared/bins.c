#include "memory/shared/bins.h"

#include "memory/os/pages.h"
#include "memory/util/arithmetic.h"
#include "memory/util/bitmap.h"

enum {
  PRECISION = 3, // eight classes for each doubling
  CLASS_COUNT = 64 << PRECISION,
  SMALLEST_SLAB = 16 << 10,
  LARGEST_SLAB = 16 << 20,
  LARGE_BLOCK = 256 << 10, // may be served from up to twice its size, and by any member
  SEARCH_LENGTH = 256,
  ROUNDS_BEFORE_EXPIRY = 10,
  FREE_CACHE = 64 << 20, // unused bytes that never count as too many
};

static ol_bin bins[CLASS_COUNT];

static size_t class_of(size_t size) {
  return ol_log_scale((size - 1) / OL_SHARED_GRAIN, PRECISION);
}

// The largest size of its class, short of wasting more than a huge page.
static size_t block_size_for(size_t size) {
  const size_t step = ((size_t)1 << (63 - __builtin_clzll((size - 1) | 1))) >> PRECISION;
  return ol_round_up(size, OL_MIN(OL_MAX(step, OL_SHARED_GRAIN), OL_HUGE_PAGE));
}

static uint64_t busy_blocks(const ol_segment *segment) {
  return ol_store_busy_blocks(segment->store, segment->ownership.index);
}

static bool has_idle_block(ol_segment *segment) {
  if (segment->held == segment->all || !ol_segment_is_owned(segment)) return false;
  if (!segment->idle) segment->idle = segment->all & ~busy_blocks(segment);
  return segment->idle != 0;
}

// Looks at the front, and then at those that have waited longest. Each one it looks at goes to the
// front, so short searches still reach every segment in time.
static ol_segment *search(ol_list *list, size_t size) {
  ol_segment *const first = (ol_segment *)list->first, *segment = first;
  for (int step = 0; segment && step < SEARCH_LENGTH; step++) {
    if (segment->block_size >= size && has_idle_block(segment)) return segment;
    segment = (ol_segment *)list->last;
    if (segment == first) break;
    ol_segment_move(segment, segment->bin);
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
static size_t blocks_per_slab(const ol_bin *bin, size_t block_size) {
  const size_t wanted = OL_MAX(SMALLEST_SLAB / block_size, bin->block_count / 16);
  return OL_MAX(1, OL_MIN(OL_MIN(wanted, OL_SEGMENT_BLOCKS), LARGEST_SLAB / block_size));
}

static ol_status adopt(ol_store *store, ol_ownership ownership, ol_segment **segment) {
  const bool was_mapped =
      store->mapped[ownership.index] && ol_segment_exists(store->mapped[ownership.index]);
  OL_TRY(ol_segment_map(store, ownership.index, segment));
  if (!was_mapped) ol_file_populate((*segment)->data, (*segment)->size);
  (*segment)->ownership = ownership;
  (*segment)->idle = (*segment)->pristine = 0;
  ol_segment_move(*segment, &bins[class_of((*segment)->block_size)]);
  return OL_OK;
}

ol_segment *ol_bins_take(ol_store *store, size_t size) {
  ol_ownership ownership;
  ol_segment *segment = NULL;
  while (size >= LARGE_BLOCK && ol_store_take_segment(store, size, &ownership)) {
    if (adopt(store, ownership, &segment) != OL_OK) {
      ol_store_abandon_segment(store, ownership);
      break;
    }
    if (segment->block_size >= size && has_idle_block(segment)) return segment;
  }
  return NULL;
}

ol_status ol_bins_add(ol_store *store, size_t size, ol_segment **segment) {
  const size_t block_size = block_size_for(size);
  const size_t count = blocks_per_slab(&bins[class_of(size)], block_size);
  ol_ownership ownership;
  OL_TRY(ol_store_add_segment(store, ol_round_up(count * block_size, ol_page_size()), block_size,
                              (uint32_t)count, &ownership));
  const ol_status status = adopt(store, ownership, segment);
  if (status == OL_OK)
    (*segment)->idle = (*segment)->pristine = (*segment)->all;
  else
    ol_store_remove_segment(store, ownership);
  return status;
}

void ol_bins_on_release(ol_segment *segment) {
  if (has_idle_block(segment)) ol_segment_move(segment, segment->bin);
}

static bool is_unused(const ol_segment *segment) {
  return !segment->held && !(ol_segment_is_owned(segment) && busy_blocks(segment));
}

static void free_segment(ol_segment *segment) {
  if (segment->bin) ol_store_remove_segment(segment->store, segment->ownership);
  ol_segment_unmap(segment);
}

// Another member's segment costs only addresses here, so it stays mapped while it exists.
static bool has_expired(ol_segment *segment) {
  if (!ol_segment_is_owned(segment)) return !ol_segment_exists(segment);
  segment->unused_rounds = is_unused(segment) ? segment->unused_rounds + 1 : 0;
  return segment->unused_rounds > ROUNDS_BEFORE_EXPIRY;
}

void ol_bins_purge(bool everything) {
  for (ol_segment *segment = ol_segments, *next = NULL; segment; segment = next) {
    next = segment->next;
    if (everything ? is_unused(segment) : has_expired(segment)) free_segment(segment);
  }
}

void ol_bins_make_room(size_t size) {
  size_t used = size, unused = 0;
  for (const ol_segment *segment = ol_segments; segment; segment = segment->next)
    if (ol_segment_is_owned(segment)) *(is_unused(segment) ? &unused : &used) += segment->size;
  for (ol_segment *segment = ol_segments, *next = NULL; segment; segment = next) {
    next = segment->next;
    if (unused <= used + FREE_CACHE) break;
    if (!ol_segment_is_owned(segment) || !is_unused(segment)) continue;
    unused -= OL_MIN(unused, segment->size);
    free_segment(segment);
  }
}

void ol_bins_reset_in_child(void) {
  for (ol_segment *segment = ol_segments; segment; segment = segment->next)
    ol_segment_move(segment, NULL);
  ol_bins_purge(true);
}
