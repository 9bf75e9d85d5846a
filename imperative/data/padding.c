// Take a 2x3 image in the middle of a 4x5 slot. The row above it and the row below it are each one
// run of padding. That leaves two rows, in which the column on its left and the one on its right
// are filled. So it goes for any number of axes, from the outermost in, and no element is written
// twice.
#include "imperative/data/padding.h"

#include "imperative/engine/writer.h"

enum { LONG_RUN_BYTES = 32 << 10 }; // which the engine may stream, or share between threads

typedef struct painter {
  const ol_batch *batch;
  const ol_slot *slot;
  const ol_window *window;
  const ol_item *item;
} painter;

static void fill_box(const painter *self, char *to, int ndim, const int64_t *shape,
                     const int64_t *strides) {
  static const int64_t no_strides[OL_MAX_RANK];
  const ol_dtype dtype = self->slot->dtype;
  const ol_strided box = {to, dtype, false, ndim, shape, strides};
  if (ol_count_elements(&box))
    ol_copy_part(&box,
                 &(ol_strided){(char *)self->item->bytes, dtype, false, ndim, shape, no_strides},
                 self->slot->size * self->batch->samples.count, (ol_stages){0});
}

// Positions `begin` to `end` of the slot's outermost axis.
static inline void fill_run(const painter *self, char *slot, int64_t begin, int64_t end) {
  const int64_t size = ol_dtypes[self->slot->dtype].size;
  const int64_t step = self->slot->strides[self->slot->order[0]], bytes = (end - begin) * step;
  const int64_t count = bytes >> ol_size_class(size);
  if (bytes >= LONG_RUN_BYTES)
    fill_box(self, slot + begin * step, 1, &count, &size);
  else if (bytes)
    ol_move_plane(&(ol_plane){slot + begin * step, self->item->bytes, count, size, .rows = 1},
                  size);
}

// What lies beside the window along the inner axes; or else the window itself.
static void fill_inner(const painter *self, char *to, bool fills_window) {
  const ol_slot *slot = self->slot;
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK];
  for (int at = 0; at < slot->ndim; at++) {
    shape[at] = self->batch->shape[slot->order[at]];
    strides[at] = slot->strides[slot->order[at]];
  }
  for (int at = 0; at < slot->ndim; at++) {
    const int64_t start = self->window->start[slot->order[at]];
    const int64_t own = self->window->shape[slot->order[at]], rest = shape[at] - start - own;
    if (at && !fills_window) {
      shape[at] = start;
      fill_box(self, to, slot->ndim, shape, strides);
      shape[at] = rest;
      fill_box(self, to + (start + own) * strides[at], slot->ndim, shape, strides);
    }
    shape[at] = own;
    to += start * strides[at];
  }
  if (fills_window) fill_box(self, to, slot->ndim, shape, strides);
}

static inline void surround(const painter *self, char *to) {
  const int axis = self->slot->order[0];
  const int64_t start = self->window->start[axis], end = start + self->window->shape[axis];
  fill_run(self, to, 0, start);
  fill_run(self, to, end, self->batch->shape[axis]);
  if (self->slot->ndim > 1 && start < end) fill_inner(self, to, false);
}

static inline char *slot_at(const ol_tensor *tensor, int64_t index) {
  return tensor->data + index * ol_strides(tensor)[0];
}

void ol_pad_sample(const ol_batch *batch, int64_t index, const ol_window *window) {
  const ol_slot *mask = &batch->mask_slot;
  if (batch->is_ragged && batch->slot.size)
    surround(&(painter){batch, &batch->slot, window, &batch->pad}, slot_at(batch->values, index));
  if (!batch->has_companion || !mask->size) return;
  char *to = slot_at(batch->companion, index);
  surround(&(painter){batch, mask, window, &batch->mask_items[0]}, to);
  const painter ones = {batch, mask, window, &batch->mask_items[1]};
  const int64_t start = window->start[mask->order[0]];
  if (mask->ndim > 1)
    fill_inner(&ones, to, true);
  else
    fill_run(&ones, to, start, start + window->shape[mask->order[0]]);
}
