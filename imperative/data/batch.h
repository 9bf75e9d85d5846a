// The steps that make a batch: plan, allocate, fill, finish.
#pragma once

#include "imperative/copy/copy.h"
#include "imperative/copy/sources.h"
#include "imperative/data/spec.h"
#include "imperative/engine/normalizer.h"

// The part of a batch, or of its mask, that one sample has. Packed samples share one.
typedef struct ol_slot {
  ol_dtype dtype;
  int ndim;
  int64_t size;                 // in elements
  uint8_t order[OL_MAX_RANK];   // its axes in the order of its memory, the outermost first
  int64_t strides[OL_MAX_RANK]; // by axis
} ol_slot;

// Axes are those of a sample as it is given.
typedef struct ol_batch {
  ol_rules rules;
  ol_sources samples;     // on host places, and valid until the batch is filled
  const int64_t *numbers; // if not NULL, an error calls sample i row `numbers[i]`
  ol_place place;
  ol_dtype sample_dtype; // what the samples' own dtypes promote to
  int64_t work;
  bool is_ragged; // some sample is padded, cut or packed
  bool packs, has_companion, normalizes;
  bool widens_on_device; // the samples cross the link in their own dtype
  ol_side side, truncate;
  ol_item pad, mask_items[2];
  ol_normalizer normalizer;
  ol_tensor *values, *companion; // NULL until they are allocated
  ol_tensor *moments[2];         // the mean and std for a device to apply; either may be NULL
  uint64_t padded_axes;          // a bit for each
  int64_t longest_packed;        // beyond which a packed sample is cut
  uint8_t axes[OL_MAX_RANK];     // in the result's order
  int64_t shape[OL_MAX_RANK];    // of a slot
  ol_slot slot, mask_slot;
} ol_batch;

// What an error calls a sample, as in "row 7".
typedef struct ol_sample_name {
  char text[32];
} ol_sample_name;

ol_sample_name ol_name_sample(const ol_batch *batch, int64_t index);

// For rules that were chosen for the spec's target. End with ol_batch_finish, even on failure.
// `numbers` may be NULL.
OL_CHECKED ol_status ol_batch_plan(ol_batch *batch, const ol_sources *samples,
                                   const int64_t *numbers, const ol_batch_spec *spec,
                                   const ol_rules *rules, ol_place place);

// The part of the plan that sets the slot's rank and shape. `model` is the first sample that shows
// the rank.
OL_CHECKED ol_status ol_batch_measure(ol_batch *batch, const ol_batch_spec *spec,
                                      const ol_strided *model);

OL_CHECKED ol_status ol_batch_allocate(ol_batch *batch);

// Writes samples `begin` to `end`, exclusive, of a batch on a host place.
OL_CHECKED ol_status ol_batch_fill_range(ol_batch *batch, int64_t begin, int64_t end);

// Writes a batch on a device.
OL_CHECKED ol_status ol_batch_upload(const ol_batch *batch);

// Passes no gate.
static inline OL_CHECKED ol_status ol_batch_fill(ol_batch *batch) {
  OL_TRY(ol_place_is_host(batch->place) ? ol_batch_fill_range(batch, 0, batch->samples.count)
                                        : ol_batch_upload(batch));
  ol_count_copy_of(batch->values, NULL);
  return OL_OK;
}

// Frees what the batch holds, and gives its tensors if `status` is OL_OK. Returns `status`. Either
// pointer may be NULL, and `*companion` becomes NULL if there is none.
OL_CHECKED ol_status ol_batch_finish(ol_batch *batch, ol_status status, ol_tensor **values,
                                     ol_tensor **companion);

// All four steps.
OL_CHECKED ol_status ol_batch_make(const ol_sources *samples, const ol_batch_spec *spec,
                                   const ol_rules *rules, ol_place place, ol_tensor **values,
                                   ol_tensor **companion);
