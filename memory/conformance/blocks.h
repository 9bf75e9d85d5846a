// The blocks that a check holds: their addresses, and the marks that show a stray write.
#pragma once

#include "memory/conformance/report.h"

typedef struct ol_extent {
  char *data;
  size_t size;
} ol_extent;

// A sorted array, since it must not use malloc: the checks measure that, or may be testing it.
typedef struct ol_extents {
  size_t count;
  ol_extent items[OL_SLOT_COUNT];
} ol_extents;

// Adds `extent` and returns NULL, or returns one that it overlaps. An empty one takes one byte.
const ol_extent *ol_extents_add(ol_extents *set, ol_extent extent);

void ol_extents_remove(ol_extents *set, ol_extent extent);

// Writes `mark` at both ends and now and then between, which leaves most pages untouched.
void ol_extent_mark(ol_extent extent, unsigned char mark);

// These two return the offset of the first byte that differs, or the size.
size_t ol_extent_find_damage(ol_extent extent, unsigned char mark);
size_t ol_extent_find_other_than(ol_extent extent, unsigned char value);

bool ol_extent_is_mapped(ol_extent extent);
