// The steps that make a batch: plan, allocate, fill, finish.
#pragma once

#include "imperative/copy/copy.h"
#include "imperative/copy/sources.h"
#include "imperative/engine/normalizer.h"

#include <onloan/batch.h>

// Axes are those of a sample as it is given.
typedef struct ol_batch {
  ol_rules rules;
  ol_sources samples;     // on host places, and valid until the batch is filled
  const int64_t *numbers; // if not NULL, an error names sample i by `numbers[i]`
  ol_place place;
  ol_dtype dtype, sample_dtype; // of `values`, and what the samples' own promote to
  int ndim;
  int64_t sample_size; // in elements, with the padding
  int64_t work;
  bool is_ragged, normalizes;
  bool widens_on_device; // the samples cross the link in their own dtype
  ol_item pad;
  ol_normalizer normalizer;
  ol_tensor *values, *mask;   // NULL until they are allocated
  ol_tensor *moments[2];      // the mean and std for a device to apply; either may be NULL
  uint8_t axes[OL_MAX_RANK];  // in the result's order
  uint8_t order[OL_MAX_RANK]; // in the order of the result's memory, the outermost first
  int64_t shape[OL_MAX_RANK], strides[OL_MAX_RANK]; // of one sample's place in `values`
} ol_batch;

// Checks what doesn't depend on the samples, passes the gate for the field's tensors, and says what
// the field asks of the values.
OL_CHECKED ol_status ol_field_target(const ol_field *field, ol_target *target);

// The rules for samples of which nothing is missing but NaNs.
OL_CHECKED ol_status ol_field_rules(const ol_field *field, const ol_sources *samples,
                                    ol_rules *rules);

// For rules that were chosen for the field's target. End with ol_batch_finish, even on failure.
OL_CHECKED ol_status ol_batch_plan(ol_batch *batch, const ol_sources *samples,
                                   const ol_field *field, const ol_rules *rules, ol_place place);

OL_CHECKED ol_status ol_batch_allocate(ol_batch *batch, bool has_mask);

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

// Frees what the batch holds, and gives its tensors if `status` is OL_OK. Returns `status`.
OL_CHECKED ol_status ol_batch_finish(ol_batch *batch, ol_status status, ol_tensor **values,
                                     ol_tensor **mask);

// All four steps.
OL_CHECKED ol_status ol_batch_make(const ol_sources *samples, const ol_field *field,
                                   const ol_rules *rules, ol_place place, ol_tensor **values,
                                   ol_tensor **mask);
