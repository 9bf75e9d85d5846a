// What the copy strategies share. engine/elements.c chooses among them.
#pragma once

#include "imperative/engine/iterator.h"
#include "imperative/engine/writer.h"

#include <stdlib.h>

enum { OL_TO, OL_FROM }; // the iterator's operands

typedef struct ol_copy_plan {
  ol_delivery delivery;
  int64_t work;
  uintptr_t source_begin, source_end; // the reach
  bool is_large; // the source may well lie beyond the caches, so it is worth prefetching
  ol_iterator iterator;
} ol_copy_plan;

// Some axes taken as one. The inner ones are whole, and the last is cut into blocks.
typedef struct ol_group {
  int axis_count;
  ol_axis
      axes[OL_MAX_RANK / 4]; // they have 2 elements or more, and a block has far fewer than 2^16
  int64_t period;            // the elements of all axes but the last
  int64_t block;             // the elements of a full block: a multiple of the period
  int64_t size;
} ol_group;

// The blocks of two groups, and the axes that are left, as one iterator. Its axis 0 steps through
// the blocks of `columns`, which are evenly spaced in the destination, and axis 1 through those of
// `rows`, which lie close together in the source.
typedef struct ol_blocks {
  ol_group columns, rows;
  ol_iterator iterator;
} ol_blocks;

// The axis with the shortest source stride other than 0, or -1.
int ol_find_closest_axis(const ol_iterator *iterator);

// How many of the innermost axes, up to `limit`, are evenly spaced in the destination.
int ol_count_even_axes(const ol_iterator *iterator, int limit);

// Use these three in order. Columns are taken from the first `axis_count` axes until there are more
// than `enough`. Rows are taken from the axes that are closest in the source: beyond `few` of them,
// only from those with strides below `reach`.
void ol_blocks_take_columns(ol_blocks *blocks, const ol_iterator *iterator, int axis_count,
                            int64_t enough);
void ol_blocks_take_rows(ol_blocks *blocks, int64_t few, int64_t reach, int64_t enough);
// A block has at most so many columns and rows, or else one period.
void ol_blocks_cut(ol_blocks *blocks, int64_t columns, int64_t rows);

// The elements of block `index`.
static inline int64_t ol_group_count(const ol_group *group, int64_t index) {
  const int64_t left = group->size - index * group->block;
  return left < group->block ? left : group->block;
}

// The offsets in one operand of the first `count` elements of `axes`, the innermost first.
void ol_list_offsets(const ol_axis *axes, int operand, int64_t count, int64_t *offsets);

// Thins a list of ascending offsets out to about one in each cache line. Returns how many are left.
int64_t ol_list_lines(const int64_t *offsets, int64_t count, int64_t *lines);

// Into the second-level cache, which has room for the next block beside the current one.
static inline void ol_prefetch_lines(const char *start, const int64_t *lines, int64_t count) {
  for (int64_t line = 0; line < count; line++) __builtin_prefetch(start + lines[line], 0, 2);
}

// Each of these copies everything and returns true, or returns false if it doesn't suit the layout
// or finds no memory for its tables.

// For small copies on many axes, where the others take longer to plan than to run.
bool ol_copy_small(const ol_copy_plan *plan);

// For a source that is close together along another axis than the destination.
bool ol_copy_tiles(const ol_copy_plan *plan);

// For short runs and small steps, such as the channels of pixels.
bool ol_copy_pattern(const ol_copy_plan *plan, bool must_shuffle);
