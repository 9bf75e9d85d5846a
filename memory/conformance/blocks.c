#include "memory/conformance/blocks.h"

#include "memory/os/pages.h"
#include "memory/util/arithmetic.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

enum { EDGE = 256, STRIDE = 16381, MAX_INNER_MARKS = 16 };

// The first extent at or after `data`.
static ol_extent *lower_bound(ol_extents *set, const char *data) {
  size_t low = 0, high = set->count;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if ((uintptr_t)set->items[middle].data < (uintptr_t)data)
      low = middle + 1;
    else
      high = middle;
  }
  return &set->items[low];
}

static bool reaches(ol_extent lower, ol_extent higher) {
  return (uintptr_t)higher.data - (uintptr_t)lower.data < OL_MAX(lower.size, 1);
}

const ol_extent *ol_extents_add(ol_extents *set, ol_extent extent) {
  ol_extent *next = lower_bound(set, extent.data), *end = set->items + set->count;
  if (next < end && reaches(extent, *next)) return next;
  if (next > set->items && reaches(next[-1], extent)) return next - 1;
  memmove(next + 1, next, (size_t)(end - next) * sizeof *next);
  *next = extent;
  set->count++;
  return NULL;
}

void ol_extents_remove(ol_extents *set, ol_extent extent) {
  ol_extent *item = lower_bound(set, extent.data), *end = set->items + --set->count;
  memmove(item, item + 1, (size_t)(end - item) * sizeof *item);
}

// The marked stretch after `part`, as offsets. It is empty after the last.
typedef struct stretch {
  size_t start, end;
} stretch;

static stretch next_stretch(stretch part, size_t size) {
  if (!part.end) return (stretch){0, OL_MIN(size, EDGE)};
  const size_t tail = OL_MAX(size - OL_MIN(size, EDGE), part.end);
  const size_t start = part.end + OL_MAX(STRIDE, size / MAX_INNER_MARKS);
  return start < tail ? (stretch){start, start + 1} : (stretch){tail, size};
}

void ol_extent_mark(ol_extent extent, unsigned char mark) {
  for (stretch part = {0}; part.end < extent.size;) {
    part = next_stretch(part, extent.size);
    memset(extent.data + part.start, mark, part.end - part.start);
  }
}

size_t ol_extent_find_damage(ol_extent extent, unsigned char mark) {
  for (stretch part = {0}; part.end < extent.size;) {
    part = next_stretch(part, extent.size);
    const ol_extent marked = {extent.data + part.start, part.end - part.start};
    const size_t offset = ol_extent_find_other_than(marked, mark);
    if (offset < marked.size) return part.start + offset;
  }
  return extent.size;
}

size_t ol_extent_find_other_than(ol_extent extent, unsigned char value) {
  const unsigned char *bytes = (unsigned char *)extent.data;
  if (!extent.size || (bytes[0] == value && memcmp(bytes, bytes + 1, extent.size - 1) == 0))
    return extent.size;
  size_t offset = 0;
  while (offset + 1 < extent.size && bytes[offset] == value) offset++;
  return offset;
}

bool ol_extent_is_mapped(ol_extent extent) {
  const size_t before = (uintptr_t)extent.data % ol_page_size();
  return msync(extent.data - before, before + extent.size, MS_ASYNC) == 0 || errno != ENOMEM;
}
