// The one strided iterator. It visits the elements of several operands together, in the order that
// suits their memory, and hands a loop the longest runs that it can.
//
// Most callers need only ol_iterate. Those that treat some axes themselves (reductions, tiles)
// build an ol_iterator, take those axes out, and walk the rest.
#pragma once

#include "imperative/engine/parallel.h"
#include "imperative/tensor/shape.h"

#include <string.h>

enum {
  OL_MAX_OPERANDS = 5,
  OL_GRAIN = 64, // threads divide elements at multiples of this, to keep vectors and lines whole
};

typedef struct ol_axis {
  int64_t length;
  int64_t strides[OL_MAX_OPERANDS]; // in bytes, by operand
} ol_axis;

// A plain value that owns nothing. Walking doesn't change it, so threads may share one.
typedef struct ol_iterator {
  int operand_count;
  int ndim;     // at least 1
  int64_t size; // the product of the lengths
  char *data[OL_MAX_OPERANDS];
  ol_axis axes[OL_MAX_RANK]; // the innermost first
} ol_iterator;

// One run of `count` elements, which is at least 1. Operand k starts at `data[k]` and steps by
// `strides[k]` bytes, which may be 0 or negative.
typedef void ol_run_loop(void *context, char *const *data, const int64_t *strides, int64_t count);

// `rows->length` runs at once, for a loop that can do better than one call a run when runs are
// short.
typedef void ol_plane_loop(void *context, char *const *data, const ol_axis *run,
                           const ol_axis *rows);

// The first operand gives the shape, and the caller has checked that the others broadcast to it.
// Axes of length 1 are dropped, those along which the first operand descends are turned round, and
// all are sorted by its strides (where those are 0, by the next operand's) and merged if possible.
void ol_iterator_init(ol_iterator *iterator, int count, const ol_strided *operands);

// Removes an axis and returns it. With the last one gone, a single element is left.
ol_axis ol_iterator_take_axis(ol_iterator *iterator, int axis);

// Makes every operand go the other way along an axis, which may have been taken.
void ol_iterator_turn_round(ol_iterator *iterator, ol_axis *axis);

// Whether the first operand may reach a byte twice, so that threads mustn't write it together.
bool ol_iterator_revisits(const ol_iterator *iterator, int64_t itemsize);

// Visit elements `begin` to `end`, exclusive, in order and on the calling thread.
void ol_iterator_walk(const ol_iterator *iterator, int64_t begin, int64_t end, ol_run_loop *loop,
                      void *context);
void ol_iterator_walk_planes(const ol_iterator *iterator, int64_t begin, int64_t end,
                             ol_plane_loop *loop, void *context);

// Visit every element, by the rules of ol_parallel_for; `cost` is the work for one. The first
// operand is taken for the one that is written: if it is revisited, one thread does everything.
void ol_iterate(int count, const ol_strided *operands, int64_t cost, ol_run_loop *loop,
                void *context);
void ol_iterate_planes(int count, const ol_strided *operands, int64_t cost, ol_plane_loop *loop,
                       void *context);

// A position in an iterator, for code that steps through it by itself.
typedef struct ol_cursor {
  char *data[OL_MAX_OPERANDS];
  int64_t index[OL_MAX_RANK];
} ol_cursor;

OL_INLINE void ol_cursor_move(const ol_iterator *iterator, ol_cursor *at, int axis, int64_t steps) {
  at->index[axis] += steps;
  for (int k = 0; k < iterator->operand_count; k++)
    at->data[k] += steps * iterator->axes[axis].strides[k];
}

OL_INLINE void ol_cursor_seek(const ol_iterator *iterator, ol_cursor *at, int64_t position) {
  memcpy(at->data, iterator->data, sizeof at->data);
  for (int axis = 0; axis < iterator->ndim; axis++) {
    at->index[axis] = 0;
    if (!position) continue;
    ol_cursor_move(iterator, at, axis, position % iterator->axes[axis].length);
    position /= iterator->axes[axis].length;
  }
}

// The steps reach the end of `axis` at most, and an element remains after them.
OL_INLINE void ol_cursor_advance(const ol_iterator *iterator, ol_cursor *at, int axis,
                                 int64_t steps) {
  for (; at->index[axis] + steps == iterator->axes[axis].length; axis++, steps = 1)
    ol_cursor_move(iterator, at, axis, -at->index[axis]);
  ol_cursor_move(iterator, at, axis, steps);
}

// The step between the elements of `operand`, taken in C order, if it is one that needs no
// iterator: the item size for `size` adjacent elements, and 0 for a single element. Otherwise -1.
static inline int64_t ol_flat_stride(const ol_strided *operand, int64_t size) {
  const int64_t itemsize = ol_dtypes[operand->dtype].size;
  int64_t expected = itemsize;
  for (int axis = operand->ndim; axis-- > 0;) {
    if (operand->strides[axis] != expected && operand->shape[axis] != 1) return -1;
    expected *= operand->shape[axis];
  }
  if (expected == size * itemsize) return itemsize;
  return expected == itemsize ? 0 : -1;
}
