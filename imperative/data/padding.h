// Where a sample lies in its slot, and the padding and the mask around it.
#pragma once

#include "imperative/data/batch.h"

// By axis, in elements.
typedef struct ol_window {
  int64_t start[OL_MAX_RANK], shape[OL_MAX_RANK];
} ol_window;

// Cuts the sample to what fits, and returns where its first element goes. Its shape is then the
// window's.
static inline char *ol_place_sample(const ol_batch *batch, int64_t index, ol_strided *sample,
                                    ol_window *window) {
  const ol_slot *slot = &batch->slot;
  char *to = batch->values->data +
             (batch->packs ? ((const int64_t *)batch->companion->data)[index] * slot->strides[0]
                           : index * slot->size * ol_dtypes[slot->dtype].size);
  for (int axis = 0; axis < slot->ndim; axis++) {
    const int64_t room = batch->packs && axis == 0 ? batch->longest_packed : batch->shape[axis];
    const int64_t own = sample->ndim == slot->ndim ? sample->shape[axis] : 0;
    const int64_t spare = OL_MAX(room - own, 0);
    if (own > room && batch->truncate == OL_SIDE_LEFT)
      sample->data += (own - room) * sample->strides[axis];
    window->shape[axis] = OL_MIN(own, room);
    window->start[axis] = batch->side == OL_SIDE_RIGHT  ? 0
                          : batch->side == OL_SIDE_LEFT ? spare
                                                        : spare / 2;
    to += window->start[axis] * slot->strides[axis];
  }
  sample->shape = window->shape;
  return to;
}

// Pads the rest of the sample's slot, and writes its part of the mask if there is one.
void ol_pad_sample(const ol_batch *batch, int64_t index, const ol_window *window);
